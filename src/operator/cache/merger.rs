//! Makes the watches of several namespaces look like one.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::runtime::watcher::Event;
use kube::{Api, ResourceExt};

use super::Cached;

pub struct Merger<K> {
    scopes: Vec<Scope<K>>,
    /// Until then the scopes keep their objects, since a store is ready after its first listing.
    has_listed: bool,
}

struct Scope<K> {
    /// `None` for the only scope, which has them all.
    namespace: Option<String>,
    listing: BTreeMap<(Option<String>, String), K>,
    is_listed: bool,
}

impl<K: Cached> Merger<K> {
    pub fn new(scopes: &[Api<K>]) -> Self {
        Self::of(scopes.iter().map(Api::namespace))
    }

    fn of<'a>(namespaces: impl Iterator<Item = Option<&'a str>>) -> Self {
        let scope = |namespace: Option<&str>| Scope {
            namespace: namespace.map(str::to_owned),
            listing: BTreeMap::new(),
            is_listed: false,
        };
        Self { scopes: namespaces.map(scope).collect(), has_listed: false }
    }

    /// Returns the events for the store, whose objects `stored` gives.
    pub fn merge(
        &mut self,
        scope: usize,
        event: Event<K>,
        stored: impl FnOnce() -> Vec<Arc<K>>,
    ) -> Vec<Event<K>> {
        let (own, key) = (&mut self.scopes[scope], |it: &K| (it.namespace(), it.name_any()));
        match event {
            Event::Apply(_) | Event::Delete(_) if self.has_listed => return vec![event],
            Event::Init => (own.listing, own.is_listed) = (BTreeMap::new(), false),
            Event::InitApply(object) | Event::Apply(object) => {
                drop(own.listing.insert(key(&object), object))
            }
            Event::Delete(object) => drop(own.listing.remove(&key(&object))),
            Event::InitDone => {
                own.is_listed = true;
                return self.relist(scope, stored());
            }
        }
        Vec::new()
    }

    fn relist(&mut self, scope: usize, mut stored: Vec<Arc<K>>) -> Vec<Event<K>> {
        let relisted = match self.has_listed {
            true => &mut self.scopes[scope..=scope],
            false if self.scopes.iter().all(|it| it.is_listed) => &mut self.scopes[..],
            false => return Vec::new(),
        };
        self.has_listed = true;
        stored.retain(|it| {
            relisted[0].namespace.is_some() && it.namespace() != relisted[0].namespace
        });
        let listed =
            relisted.iter_mut().flat_map(|it| std::mem::take(&mut it.listing).into_values());
        let all = stored.into_iter().map(Arc::unwrap_or_clone).chain(listed).map(Event::InitApply);
        [Event::Init].into_iter().chain(all).chain([Event::InitDone]).collect()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use k8s_openapi::api::core::v1::Pod;
    use kube::runtime::reflector;

    use super::*;

    fn pod(namespace: &str, name: &str) -> Pod {
        let mut pod = Pod::default();
        (pod.metadata.namespace, pod.metadata.name) = (Some(namespace.into()), Some(name.into()));
        pod
    }

    #[test]
    fn it_is_ready_once_all_are_listed_and_a_new_listing_leaves_the_others_alone() {
        let ((store, mut writer), mut merger) =
            (reflector::store(), Merger::of([Some("a"), Some("b")].into_iter()));
        let mut feed = |scope, events: Vec<Event<Pod>>| {
            for event in events {
                let merged = merger.merge(scope, event, || store.state());
                merged.iter().for_each(|event| writer.apply_watcher_event(event));
            }
            let mut names: Vec<_> = store.state().iter().map(|it| it.name_any()).collect();
            names.sort();
            store.wait_until_ready().now_or_never().map(|_| names.join(" "))
        };
        let listing = |pod| vec![Event::Init, Event::InitApply(pod), Event::InitDone];
        assert_eq!(feed(0, listing(pod("a", "1"))), None);
        assert_eq!(feed(0, vec![Event::Delete(pod("a", "1")), Event::Apply(pod("a", "2"))]), None);
        assert_eq!(feed(1, listing(pod("b", "3"))).unwrap(), "2 3");
        assert_eq!(feed(1, vec![Event::Init, Event::InitApply(pod("b", "4"))]).unwrap(), "2 3");
        assert_eq!(feed(0, listing(pod("a", "5"))).unwrap(), "3 5");
        assert_eq!(feed(1, vec![Event::InitDone]).unwrap(), "4 5");
    }
}
