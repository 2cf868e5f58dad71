//! Which resource, if any, may manage a topic or a group.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::Managed;
use crate::api::{BrokerCluster, ClusterRef, DeletionPolicy, Problem};
use crate::operator::cache::is_deleting;
use crate::operator::names::namespace;
use crate::operator::outcome::Outcome;

/// The namespace and name of a resource.
pub type Key = (String, String);
/// A cluster, and a name in it.
pub type Subject = (Key, String);

pub fn key(resource: &impl kube::Resource) -> Key {
    (namespace(resource), resource.name_any())
}

pub fn cluster_key(resource: &impl Managed) -> Key {
    resolve(resource.cluster_ref(), resource)
}

pub fn resolve(reference: &ClusterRef, resource: &impl kube::Resource) -> Key {
    (reference.namespace.clone().unwrap_or_else(|| namespace(resource)), reference.name.clone())
}

pub fn subject(resource: &impl Managed) -> Subject {
    (cluster_key(resource), resource.subject())
}

/// The resources of one kind by what they name, so that no pass has to look at all the others.
#[derive(Default)]
pub struct Claims {
    claimants: BTreeMap<Subject, Vec<Key>>,
    subjects: BTreeMap<Key, Subject>,
}

impl Claims {
    pub fn insert(&mut self, resource: &impl Managed) {
        let (key, subject) = (key(resource), subject(resource));
        if self.subjects.get(&key) != Some(&subject) {
            self.remove(&key);
            self.claimants.entry(subject.clone()).or_default().push(key.clone());
            self.subjects.insert(key, subject);
        }
    }

    pub fn remove(&mut self, key: &Key) {
        let Some(subject) = self.subjects.remove(key) else { return };
        let mut claimants = self.claimants.remove(&subject).unwrap_or_default();
        claimants.retain(|claimant| claimant != key);
        if !claimants.is_empty() {
            self.claimants.insert(subject, claimants);
        }
    }

    /// All that name what `resource` names, itself included, in the order of their insertion.
    pub fn claimants(&self, resource: &impl Managed) -> &[Key] {
        self.claimants.get(&subject(resource)).map_or(&[], Vec::as_slice)
    }
}

/// How the brokers' note of a subject's owner names a resource.
pub fn signature(resource: &impl Managed) -> String {
    format!("{}/{}", namespace(resource), resource.name_any())
}

pub fn check_admissible(resource: &impl Managed, cluster: &BrokerCluster) -> Result<(), Outcome> {
    check_allowed(resource, cluster).map_err(|problem| Outcome::stalled("NotAllowed", problem))
}

/// Whether, among its `claimants`, this resource is the owner on record, or failing one the oldest.
pub fn check_owner<K: Managed>(
    resource: &K,
    claimants: &[&K],
    cluster: &BrokerCluster,
    on_record: Option<&str>,
) -> Result<(), Outcome> {
    // Creation times are in whole seconds. Among equals, the one in charge stays in charge.
    let owner = contenders(claimants, cluster).min_by_key(|&it| {
        (on_record != Some(&signature(it)), it.creation_timestamp(), !it.has_adopted())
    });
    let Some((namespace, name)) = owner.map(key).filter(|owner| *owner != key(resource)) else {
        return Ok(());
    };
    let advice = format!(
        "{:?} is already managed by the {} {namespace}/{name}; delete one of the two",
        resource.subject(),
        K::kind(&())
    );
    Err(Outcome::stalled("Conflict", Problem::new(K::NAME_FIELD, advice)))
}

/// Whether the subject goes with this resource. It stays if the resource never managed it, or if
/// another is waiting to take over.
pub fn may_delete<K: Managed>(resource: &K, claimants: &[&K], cluster: &BrokerCluster) -> bool {
    resource.deletion_policy() == DeletionPolicy::Delete
        && resource.has_adopted()
        && check_allowed(resource, cluster).is_ok()
        && contenders(claimants, cluster).all(|claimant| key(claimant) == key(resource))
}

fn contenders<'a, K: Managed>(
    claimants: &[&'a K],
    cluster: &BrokerCluster,
) -> impl Iterator<Item = &'a K> {
    claimants.iter().copied().filter(|&it| !is_deleting(it) && check_allowed(it, cluster).is_ok())
}

fn check_allowed<K: Managed>(resource: &K, cluster: &BrokerCluster) -> Result<(), Problem> {
    let subject = resource.subject();
    let mut names = resource.other_names();
    names.insert(0, (K::NAME_FIELD.to_owned(), &subject));
    check_names(&namespace(resource), names, cluster)
}

/// Whether namespace `own` may use these names in the cluster. Each comes with its field.
pub fn check_names(
    own: &str,
    names: Vec<(String, &str)>,
    cluster: &BrokerCluster,
) -> Result<(), Problem> {
    if own == namespace(cluster) {
        return Ok(());
    }
    let entries = cluster.spec.allowed_namespaces.iter().filter(|allowed| allowed.name == own);
    let prefixes: Vec<_> = entries.map(|allowed| allowed.prefix.as_str()).collect();
    if prefixes.is_empty() {
        let advice = format!(
            "the cluster does not allow namespace {own:?}; add it to the BrokerCluster's \
             spec.allowedNamespaces"
        );
        return Err(Problem::new("spec.clusterRef.namespace", advice));
    }
    let outside = names.into_iter().find(|(_, name)| !prefixes.iter().any(|p| name.starts_with(p)));
    outside.map_or(Ok(()), |(field, name)| {
        let prefixes = prefixes.join(" or ");
        let advice =
            format!("{name:?} must start with {prefixes}, the prefix of namespace {own:?}");
        Err(Problem::new(field, advice))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::{ConsumerGroup, Topic};

    fn cluster() -> BrokerCluster {
        let spec = json!({"allowedNamespaces": [{"name": "shop", "prefix": "shop."}]});
        from_value(json!({"metadata": {"namespace": "home", "name": "c"}, "spec": spec})).unwrap()
    }

    fn topic(namespace: &str, name: &str, topic_name: &str, second: u8) -> Topic {
        let created = format!("2027-01-01T00:00:{second:02}Z");
        from_value(json!({
            "metadata": {"namespace": namespace, "name": name, "creationTimestamp": created},
            "spec": {
                "clusterRef": {"namespace": "home", "name": "c"},
                "topicName": topic_name,
                "deletionPolicy": "Delete",
            },
        }))
        .unwrap()
    }

    fn adopted(mut topic: Topic) -> Topic {
        topic.status.get_or_insert_default().topic_id = Some("id".to_owned());
        topic
    }

    fn refusal<K: Managed>(resource: &K, claimants: &[&K]) -> Option<String> {
        let owns = || check_owner(resource, claimants, &cluster(), None);
        check_admissible(resource, &cluster()).and_then(|()| owns()).err().map(|it| it.message)
    }

    #[test]
    fn the_owner_on_record_stays_the_owner_when_it_is_created_anew() {
        let (rival, restored) = (topic("home", "a", "t", 1), topic("home", "b", "t", 2));
        let owns =
            |it, noted| check_owner(it, &[&rival, &restored], &cluster(), Some(noted)).is_ok();
        assert!(owns(&restored, "home/b") && !owns(&rival, "home/b"));
        assert!(owns(&rival, "home/gone"));
    }

    #[test]
    fn the_oldest_owns_and_the_other_is_told_who() {
        let (old, new) = (topic("home", "z", "t", 1), adopted(topic("home", "a", "t", 2)));
        assert_eq!(refusal(&old, &[&new, &old]), None);
        assert_eq!(
            refusal(&new, &[&new, &old]).unwrap(),
            r#"spec.topicName: "t" is already managed by the Topic home/z; delete one of the two"#
        );
    }

    #[test]
    fn within_one_second_the_one_in_charge_or_else_the_first_owns() {
        let (first, second) = (topic("home", "z", "t", 1), topic("home", "a", "t", 1));
        assert!(refusal(&second, &[&first, &second]).is_some());
        let second = adopted(second);
        assert_eq!(refusal(&second, &[&first, &second]), None);
    }

    #[test]
    fn another_namespace_needs_permission_and_its_prefix() {
        let field = |refusal: Option<String>| Some(refusal?.split(':').next()?.to_owned());
        let check = |topic: Topic| field(refusal(&topic, &[&topic]));
        assert_eq!(check(topic("shop", "a", "shop.orders", 1)), None);
        assert_eq!(check(topic("shop", "a", "orders", 1)).unwrap(), "spec.topicName");
        assert_eq!(check(topic("x", "a", "shop.orders", 1)).unwrap(), "spec.clusterRef.namespace");

        let group: ConsumerGroup = from_value(json!({
            "metadata": {"namespace": "shop", "name": "shop.g"},
            "spec": {"clusterRef": {"namespace": "home", "name": "c"}, "topics": ["shop.a", "b"]},
        }))
        .unwrap();
        assert_eq!(field(refusal(&group, &[&group])).unwrap(), "spec.topics[1]");
    }

    #[test]
    fn a_stranger_neither_blocks_nor_deletes() {
        let (stranger, own) = (adopted(topic("x", "a", "t", 1)), topic("home", "b", "t", 2));
        assert_eq!(refusal(&own, &[&stranger, &own]), None);
        assert!(!may_delete(&stranger, &[&stranger], &cluster()));
    }

    #[test]
    fn only_a_sole_claimant_that_adopted_its_topic_deletes_it() {
        let (owner, rival) = (adopted(topic("home", "a", "t", 1)), topic("home", "b", "t", 2));
        assert!(may_delete(&owner, &[&owner], &cluster()));
        assert!(!may_delete(&owner, &[&owner, &rival], &cluster()));
        assert!(!may_delete(&rival, &[&rival], &cluster()));
    }

    #[test]
    fn the_index_follows_a_resource_that_comes_back_under_another_topic() {
        let (a, b) = (topic("home", "a", "t", 1), topic("home", "b", "t", 1));
        let mut claims = Claims::default();
        [&b, &a, &b].into_iter().for_each(|topic| claims.insert(topic));
        assert_eq!(claims.claimants(&a), [key(&b), key(&a)]);
        claims.insert(&topic("home", "b", "u", 2));
        assert_eq!(claims.claimants(&a), [key(&a)]);
        [&a, &b].into_iter().for_each(|topic| claims.remove(&key(topic)));
        assert!(claims.claimants.is_empty() && claims.subjects.is_empty());
    }
}
