//! One watch for each kind, shared by every controller.

mod merger;

use std::fmt::Debug;
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::broadcast;

use self::merger::Merger;

/// A subscriber that falls further behind looks at everything again.
const BACKLOG: usize = 1024;

pub trait Cached:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Cached for K where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

#[derive(Clone)]
pub struct Cache<K: Cached> {
    store: Store<K>,
    changes: broadcast::Sender<Change<K>>,
}

#[derive(Clone)]
enum Change<K> {
    /// Changed or gone. `status_only` if its spec, finalizers and deletion are as before.
    One {
        object: Arc<K>,
        status_only: bool,
    },
    Any,
}

impl<K: Cached> Cache<K> {
    /// Watches for as long as the process runs. `trim` drops what is not worth its memory.
    pub(super) fn start(scopes: Vec<Api<K>>, config: watcher::Config, trim: fn(&mut K)) -> Self {
        let (store, mut writer) = reflector::store();
        let cache = Self { store, changes: broadcast::Sender::new(BACKLOG) };
        let mut merger = Merger::new(&scopes);
        let watches = scopes.into_iter().enumerate().map(|(scope, api)| {
            let events = watcher::watcher(api, config.clone()).default_backoff();
            let events = events.modify(|object| object.meta_mut().managed_fields = None);
            events.modify(trim).map(move |event| (scope, event)).boxed()
        });
        let (mut events, shared) = (stream::select_all(watches), cache.clone());
        tokio::spawn(async move {
            while let Some((scope, event)) = events.next().await {
                let event = event.inspect_err(|error| {
                    tracing::warn!(%error, "cannot watch {}", K::plural(&()));
                });
                let Ok(event) = event else { continue };
                for event in merger.merge(scope, event, || shared.store.state()) {
                    let change = shared.change_by(&event);
                    writer.apply_watcher_event(&event);
                    // Sending fails only while nobody listens.
                    change.map(|change| shared.changes.send(change));
                }
            }
        });
        cache
    }

    fn change_by(&self, event: &Event<K>) -> Option<Change<K>> {
        let intent = |object: &K| {
            let meta = object.meta();
            (meta.uid.clone(), meta.generation, meta.finalizers.clone(), is_deleting(object))
        };
        let one =
            |object: &K, status_only| Change::One { object: object.clone().into(), status_only };
        match event {
            Event::Apply(object) => {
                let before = self.store.get(&ObjectRef::from_obj(object));
                Some(one(object, before.is_some_and(|before| intent(&before) == intent(object))))
            }
            Event::Delete(object) => Some(one(object, false)),
            Event::InitDone => Some(Change::Any),
            Event::Init | Event::InitApply(_) => None,
        }
    }

    pub(super) async fn filled(&self) -> anyhow::Result<()> {
        Ok(self.store.wait_until_ready().await?)
    }

    pub(super) fn store(&self) -> Store<K> {
        self.store.clone()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.store.get(&ObjectRef::new(name).within(namespace))
    }

    /// For a kind without namespaces.
    pub fn named(&self, name: &str) -> Option<Arc<K>> {
        self.store.get(&ObjectRef::new(name))
    }

    /// In no particular order.
    pub fn filter(&self, namespace: &str, keep: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        let is_local = |object: &K| object.meta().namespace.as_deref() == Some(namespace);
        self.store.state_filter(|object| is_local(object) && keep(object))
    }

    /// In every namespace.
    pub fn filter_all(&self, keep: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        self.store.state_filter(keep)
    }

    /// Yields each target that a change in its namespace concerns, deletions included.
    pub fn triggers<T, F>(
        &self,
        targets: &Cache<T>,
        concerns: F,
    ) -> stream::BoxStream<'static, ObjectRef<T>>
    where
        T: Cached,
        F: Fn(&K, &T) -> bool + Send + 'static,
    {
        self.triggers_anywhere(targets, move |object, target| {
            object.meta().namespace == target.meta().namespace && concerns(object, target)
        })
    }

    pub fn triggers_anywhere<T: Cached>(
        &self,
        targets: &Cache<T>,
        concerns: impl Fn(&K, &T) -> bool + Send + 'static,
    ) -> stream::BoxStream<'static, ObjectRef<T>> {
        let targets = targets.clone();
        let concerned = move |change| match change {
            Change::<K>::One { object, .. } => {
                targets.filter_all(|target| concerns(&object, target))
            }
            Change::Any => targets.store.state(),
        };
        self.subscribe().map(concerned).flat_map(references).boxed()
    }

    /// Yields every object, and then each that changes in more than its status.
    pub(super) fn own_triggers(&self) -> impl Stream<Item = ObjectRef<K>> + Send + use<K> {
        let store = self.store();
        let changed = move |change| match change {
            Change::One { status_only: true, .. } => Vec::new(),
            Change::One { object, .. } => vec![object],
            Change::Any => store.state(),
        };
        stream::iter([Change::Any]).chain(self.subscribe()).map(changed).flat_map(references)
    }

    fn subscribe(&self) -> impl Stream<Item = Change<K>> + Send + use<K> {
        stream::unfold(self.changes.subscribe(), |mut changes| async move {
            match changes.recv().await {
                Ok(change) => Some((change, changes)),
                Err(broadcast::error::RecvError::Lagged(_)) => Some((Change::Any, changes)),
                Err(broadcast::error::RecvError::Closed) => None,
            }
        })
    }
}

fn references<K: Cached>(objects: Vec<Arc<K>>) -> impl Stream<Item = ObjectRef<K>> {
    stream::iter(objects).map(|object| ObjectRef::from_obj(&*object))
}

pub fn is_deleting(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}
