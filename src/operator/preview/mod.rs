//! Tells `klamm plan` what the operator would do with other resources. It changes nothing.

pub mod port;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::cache::{Cache, is_deleting};
use super::context::Context;
use super::managed::{self, Key, Managed, Rivals, cluster_key, key};
use super::outcome::Outcome;
use super::{cluster, ensemble, topic};
use crate::api::bundle::title;
use crate::api::{BrokerCluster, Bundle, ConsumerGroup, DeletionPolicy, Reported};

#[derive(Default, Serialize, Deserialize)]
pub struct Proposal {
    /// Those that would be new, or have another spec.
    pub applied: Bundle,
    pub removed: Bundle,
}

/// From the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effect {
    Create,
    Change,
    Restart,
    Move,
    Delete,
    Block,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub resource: String,
    pub effect: Effect,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<i64>,
}

/// What has been found for one resource.
pub struct Notes<'a> {
    resource: String,
    findings: &'a mut Vec<Finding>,
}

impl<'a> Notes<'a> {
    pub fn on(resource: &impl Reported, findings: &'a mut Vec<Finding>) -> Self {
        Self { resource: title(resource), findings }
    }

    pub fn add(&mut self, effect: Effect, detail: impl Display) -> &mut Finding {
        let (resource, detail) = (self.resource.clone(), detail.to_string());
        self.findings.push_mut(Finding { resource, effect, detail, bytes: None })
    }

    /// An [`Outcome`] is what the resource's status would say. Any other error is ours.
    fn conclude(&mut self, result: anyhow::Result<()>) -> anyhow::Result<()> {
        if let Err(error) = result {
            self.add(Effect::Block, error.downcast::<Outcome>()?);
        }
        Ok(())
    }
}

pub async fn preview(context: &Context, proposal: Proposal) -> anyhow::Result<Vec<Finding>> {
    let (Proposal { applied, removed }, mut findings) = (proposal, Vec::new());
    let mut clusters: BTreeMap<Key, BrokerCluster> = context
        .clusters
        .filter_all(|it| !is_deleting(it))
        .iter()
        .map(|it| (key(&**it), (**it).clone()))
        .collect();
    clusters.extend(applied.clusters.iter().map(|it| (key(it), it.clone())));
    let mut touched: BTreeSet<_> = applied.clusters.iter().map(key).collect();

    for resource in &applied.ensembles {
        let mut notes = Notes::on(resource, &mut findings);
        let result = ensemble::preview(context, resource, &mut notes);
        notes.conclude(result.map_err(Into::into))?;
        let depends = |it: &&BrokerCluster| {
            it.namespace() == resource.namespace() && it.ensemble() == Some(&resource.name_any())
        };
        touched.extend(clusters.values().filter(depends).map(key));
    }
    let mut factors = BTreeMap::<Key, Vec<_>>::new();
    let mut rivals = Rivals::among(&context.topics);
    for resource in &applied.topics {
        let mut notes = Notes::on(resource, &mut findings);
        let result = async {
            let cluster = rivals.admit(context, resource, &clusters).await?;
            if let Some(factor) = topic::preview(context, resource, cluster, &mut notes).await? {
                touched.insert(key(cluster));
                factors.entry(key(cluster)).or_default().push((resource.topic_name(), factor));
            }
            Ok(())
        };
        let result = result.await;
        notes.conclude(result)?;
    }
    let mut rivals = Rivals::among(&context.groups);
    for resource in &applied.groups {
        let admitted = rivals.admit(context, resource, &clusters).await;
        let mut notes = Notes::on(resource, &mut findings);
        let result = admitted.and_then(|_| Ok(preview_group(resource, &mut notes)?));
        notes.conclude(result)?;
    }
    for key in touched {
        let (resource, factors) = (&clusters[&key], factors.remove(&key).unwrap_or_default());
        let mut notes = Notes::on(resource, &mut findings);
        let result =
            cluster::preview(context, resource, &applied.ensembles, factors, &mut notes).await;
        notes.conclude(result)?;
    }
    preview_removals(context, &removed, &mut findings);
    Ok(findings)
}

fn preview_group(group: &ConsumerGroup, notes: &mut Notes) -> Result<(), Outcome> {
    group.check()?;
    let last = group.status.as_ref().and_then(|status| status.last_reset.as_ref());
    if let Some(reset) = group.spec.reset.as_ref().filter(|reset| Some(&reset.id) != last) {
        let detail = format!("its offsets, by the reset {}, once it has no members", reset.id);
        notes.add(Effect::Delete, detail);
    }
    Ok(())
}

fn preview_removals(context: &Context, removed: &Bundle, findings: &mut Vec<Finding>) {
    fn subjects<K: Managed>(
        context: &Context,
        cache: &Cache<K>,
        removed: &[K],
    ) -> impl Iterator<Item = (String, bool)> {
        let going: BTreeSet<_> = removed.iter().map(key).collect();
        let rivals = Rivals::among(cache);
        removed.iter().map(move |resource| {
            let ((namespace, name), mut heirs) = (cluster_key(resource), rivals.of(resource));
            // A rival that goes too cannot take the subject over.
            heirs.retain(|&it| !going.contains(&key(it)));
            let cluster = context.cluster(&namespace, &name);
            (title(resource), cluster.is_some_and(|it| managed::may_delete(resource, &heirs, &it)))
        })
    }
    let is_doomed = |policy| policy == DeletionPolicy::Delete;
    let ensembles =
        removed.ensembles.iter().map(|it| (title(it), is_doomed(it.spec.members.deletion_policy)));
    let clusters =
        removed.clusters.iter().map(|it| (title(it), is_doomed(it.spec.members.deletion_policy)));
    let mut note = |(resource, deletes), gone: &str, kept: &str| {
        let detail = if deletes { gone } else { kept }.to_owned();
        findings.push(Finding { resource, effect: Effect::Delete, detail, bytes: None });
    };
    for it in ensembles.chain(clusters) {
        note(it, "its pods AND ITS VOLUMES", "its pods; the volumes are kept");
    }
    for it in subjects(context, &context.topics, &removed.topics) {
        note(it, "the topic AND ITS RECORDS", "the resource; the topic is kept");
    }
    for it in subjects(context, &context.groups, &removed.groups) {
        note(it, "the group AND ITS OFFSETS", "the resource; the offsets are kept");
    }
    removed.users.iter().for_each(|it| note((title(it), true), "the user and its Secret", ""));
}
