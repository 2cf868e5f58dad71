//! What the leading operator tells Prometheus: its resources' statuses, as numbers.

use kube::ResourceExt;

use super::cache::Cache;
use super::context::Context;
use super::names::namespace;
use crate::api::Reported;
use crate::wire::metrics::Page;

const STATES: [&str; 3] = ["Ready", "Reconciling", "Stalled"];

pub fn measure(context: Option<&Context>, page: &mut Page) {
    page.add("operator_leader", "1 on the operator that acts.", u8::from(context.is_some()));
    let Some(context) = context else { return };
    let resources = [
        states(&context.ensembles),
        states(&context.clusters),
        states(&context.topics),
        states(&context.groups),
        states(&context.users),
    ];
    let counts = resources.iter().flat_map(|(kind, own)| {
        STATES.map(|state| {
            ([kind.clone(), state.to_owned()], own.iter().filter(|it| it[2] == state).count())
        })
    });
    page.add_each("resources", "Resources in each state.", ["kind", "state"], counts);
    let unready = resources.iter().flat_map(|(kind, own)| {
        let unready = own.iter().filter(|it| it[2] != STATES[0]).cloned();
        unready.map(|[namespace, name, state]| ([kind.clone(), namespace, name, state], 1))
    });
    let labels = ["kind", "namespace", "name", "state"];
    page.add_each("resource_unready", "1 for each resource that is not Ready.", labels, unready);

    let (mut lags, mut limits) = (Vec::new(), Vec::new());
    for group in context.groups.filter_all(|_| true) {
        let own = [namespace(&*group), group.name_any()];
        let topics = group.status.iter().flat_map(|status| &status.topics);
        lags.extend(topics.map(|it| ([own[0].clone(), own[1].clone(), it.name.clone()], it.lag)));
        limits.extend(group.spec.max_lag.map(|limit| (own, limit)));
    }
    let labels = ["namespace", "name", "topic"];
    page.add_each("consumer_group_lag", "Records that the group has yet to commit.", labels, lags);
    page.add_each("consumer_group_max_lag", "Its spec.maxLag.", ["namespace", "name"], limits);
}

/// The kind, and each resource's namespace, name and state.
fn states<K: Reported>(cache: &Cache<K>) -> (String, Vec<[String; 3]>) {
    let describe = |resource: &K| {
        let state = resource.progress().map_or(STATES[1], |it| it.state(resource));
        [namespace(resource), resource.name_any(), state.to_owned()]
    };
    (K::kind(&()).into(), cache.filter_all(|_| true).iter().map(|it| describe(it)).collect())
}
