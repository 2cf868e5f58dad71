//! The one next step from a topic as it is towards its resource.

use crate::api::Problem;
use crate::api::topic::TopicStatus;
use crate::operator::admin::{Config, ConfigChanges, TopicLayout, config_changes};
use crate::wire::kafka::settings::{
    CLEANUP_POLICY, DEFAULT_REPLICATION_FACTOR, RETENTION_BYTES, RETENTION_MS, Setting,
};

/// The settings that decide when records are deleted.
static RETENTION: [&Setting; 3] = [&RETENTION_MS, &RETENTION_BYTES, &CLEANUP_POLICY];

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub partitions: Option<i32>,
    pub replication_factor: Option<i32>,
    pub config: Config,
    /// How many brokers the cluster should have.
    pub brokers: i32,
    /// The cluster-wide settings that it should have, which may not be in force yet.
    pub cluster_config: Config,
}

#[derive(Clone, Debug)]
pub struct Observed {
    pub layout: TopicLayout,
    pub config: Config,
    /// Only read when [`Wanted::leaves_out_retention`].
    pub cluster_config: Config,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Create,
    Configure(ConfigChanges),
    Replicate(usize),
    Grow(i32),
    AwaitReplicas,
    AwaitLeader {
        partition: usize,
    },
    Stall(Problem),
    /// `kept` are the overrides that the resource does not list, but that records depend on.
    Done {
        kept: Config,
    },
}

impl Wanted {
    pub fn leaves_out_retention(&self, actual: &Config) -> bool {
        let names = RETENTION.iter().filter_map(|setting| setting.topic_name);
        names.into_iter().any(|name| actual.contains_key(name) && !self.config.contains_key(name))
    }
}

impl Observed {
    fn partitions(&self) -> i32 {
        self.layout.partitions.len() as i32
    }

    /// For each partition, its factor now and once any move is complete.
    fn factors(&self) -> impl Iterator<Item = (usize, usize)> {
        let partitions = self.layout.partitions.iter();
        partitions
            .map(|it| (it.replicas.len() - it.adding.len(), it.replicas.len() - it.removing.len()))
    }

    fn replication_factor(&self) -> i32 {
        self.factors().map(|(now, _)| now).min().unwrap_or_default() as i32
    }
}

/// Brings the status up to date, and adopts the topic if the resource fits it.
pub fn record(wanted: &Wanted, seen: Option<&Observed>, status: &mut TopicStatus) {
    status.partitions = seen.map(Observed::partitions);
    status.replication_factor = seen.map(Observed::replication_factor);
    let id = seen.map(|seen| seen.layout.id.to_string());
    if status.topic_id != id {
        status.topic_id = id.filter(|_| seen.is_some_and(|seen| misfit(wanted, seen).is_none()));
        status.applied_settings.clear();
    }
    let actual = seen.iter().filter(|_| status.topic_id.is_some()).flat_map(|seen| &seen.config);
    let applied = actual.filter(|&(name, value)| {
        wanted.config.get(name) == Some(value) || status.applied_settings.contains(name)
    });
    status.applied_settings = applied.map(|(name, _)| name.clone()).collect();
}

/// `status` has been through [`record`].
pub fn next_step(wanted: &Wanted, seen: Option<&Observed>, status: &TopicStatus) -> Step {
    let Some(seen) = seen else {
        return too_few_brokers(wanted).map_or(Step::Create, Step::Stall);
    };
    let kept = kept_overrides(wanted, seen, &status.applied_settings);
    let mut config = kept.clone();
    config.extend(wanted.config.clone());
    let changes = config_changes(&seen.config, &config);
    // A resource that never fitted may have been meant for another topic, so it touches nothing.
    if !changes.is_empty() && status.topic_id.is_some() {
        return Step::Configure(changes);
    }
    if let Some(problem) = misfit(wanted, seen) {
        return Step::Stall(problem);
    }
    let factor = wanted.replication_factor.map(|factor| factor as usize);
    if let Some(factor) = factor.filter(|&factor| seen.factors().any(|(_, then)| then != factor)) {
        return too_few_brokers(wanted).map_or(Step::Replicate(factor), Step::Stall);
    }
    if let Some(partitions) = wanted.partitions.filter(|&count| count > seen.partitions()) {
        return Step::Grow(partitions);
    }
    if seen.factors().any(|(now, then)| now != then) {
        return Step::AwaitReplicas;
    }
    match seen.layout.partitions.iter().position(|partition| partition.leader.is_none()) {
        Some(partition) => Step::AwaitLeader { partition },
        None => Step::Done { kept },
    }
}

fn too_few_brokers(wanted: &Wanted) -> Option<Problem> {
    let brokers = wanted.brokers;
    let default = || inherited(&DEFAULT_REPLICATION_FACTOR, &wanted.cluster_config).parse().ok();
    let factor = wanted.replication_factor.or_else(default).filter(|&factor| factor > brokers)?;
    let advice = format!(
        "{factor} copies do not fit a cluster of {brokers}; lower it to {brokers}, or raise the \
         BrokerCluster's spec.replicas"
    );
    Some(Problem::new("spec.replicationFactor", advice))
}

fn misfit(wanted: &Wanted, seen: &Observed) -> Option<Problem> {
    let partitions = seen.partitions();
    wanted.partitions.filter(|&count| count < partitions).map(|_| {
        let advice = format!(
            "the topic has {partitions} partitions and cannot lose any; set it to {partitions} or more"
        );
        Problem::new("spec.partitions", advice)
    })
}

/// Removing an override that the resource never listed must not cost records that nobody meant
/// to give up.
fn kept_overrides(wanted: &Wanted, seen: &Observed, applied: &[String]) -> Config {
    let kept = RETENTION.iter().filter_map(|setting| {
        let (name, value) = seen.config.get_key_value(setting.topic_name?)?;
        let ours = wanted.config.contains_key(name) || applied.contains(name);
        let outlasts = |cluster| keeps_more(value, &inherited(setting, cluster));
        (!ours && (outlasts(&seen.cluster_config) || outlasts(&wanted.cluster_config)))
            .then(|| (name.clone(), value.clone()))
    });
    kept.collect()
}

/// The settings under which records would go sooner. Each side has a topic's and its cluster's.
pub fn shortened_retention(before: [&Config; 2], after: [&Config; 2]) -> Vec<&'static str> {
    let shortened = RETENTION.iter().filter_map(|setting| {
        let name = setting.topic_name?;
        let value = |[own, cluster]: [&Config; 2]| {
            own.get(name).cloned().unwrap_or_else(|| inherited(setting, cluster))
        };
        keeps_more(&value(before), &value(after)).then_some(name)
    });
    shortened.collect()
}

/// What a topic without an override gets, in the topic setting's own unit.
fn inherited(setting: &Setting, cluster: &Config) -> String {
    let set = setting.broker_names.iter().find_map(|&(name, unit)| {
        let value = cluster.get(name)?;
        Some(value.parse().map_or(value.clone(), |n: i64| n.saturating_mul(unit).to_string()))
    });
    set.unwrap_or_else(|| setting.default.unwrap_or_default().to_owned())
}

fn keeps_more(value: &str, other: &str) -> bool {
    // A negative limit is no limit.
    let limit = |text: &str| text.parse::<i64>().map(|n| u64::try_from(n).unwrap_or(u64::MAX));
    match (limit(value), limit(other)) {
        (Ok(value), Ok(other)) => value > other,
        _ => value != other,
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::BrokerId;
    use proptest::option::of;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use uuid::Uuid;

    use super::*;
    use crate::operator::admin::PartitionLayout;

    fn config(entries: &[(&str, &str)]) -> Config {
        entries.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    fn wanted(partitions: i32, factor: i32, settings: &[(&str, &str)]) -> Wanted {
        let (partitions, replication_factor) = (Some(partitions), Some(factor));
        let config = config(settings);
        Wanted { partitions, replication_factor, config, brokers: 3, ..Wanted::default() }
    }

    fn topic(partitions: usize, factor: i32, settings: &[(&str, &str)]) -> Observed {
        let replicas = (0..factor).map(BrokerId).collect();
        let partitions =
            vec![
                PartitionLayout { leader: Some(BrokerId(0)), replicas, ..Default::default() };
                partitions
            ];
        let layout = TopicLayout { id: Uuid::from_u128(7), partitions };
        Observed { layout, config: config(settings), cluster_config: Config::new() }
    }

    /// Carries out steps until one changes nothing, and returns that one.
    fn settle(wanted: &Wanted, seen: &mut Observed, status: &mut TopicStatus) -> Step {
        for _ in 0..3 {
            record(wanted, Some(seen), status);
            match next_step(wanted, Some(seen), status) {
                Step::Configure(changes) => {
                    seen.config.retain(|name, _| !changes.contains_key(name));
                    seen.config.extend(changes.into_iter().filter_map(|(k, v)| Some((k, v?))));
                }
                Step::Grow(count) => {
                    let first = seen.layout.partitions[0].clone();
                    seen.layout.partitions.resize(count as usize, first);
                }
                last => return last,
            }
        }
        panic!("the plan does not settle");
    }

    fn stalled_field(step: Step) -> String {
        let Step::Stall(problem) = step else { panic!("{step:?} is no stall") };
        problem.field
    }

    #[test]
    fn a_missing_topic_is_created_if_its_copies_fit() {
        let plan = |factor| next_step(&wanted(6, factor, &[]), None, &TopicStatus::default());
        assert_eq!(plan(3), Step::Create);
        assert_eq!(stalled_field(plan(4)), "spec.replicationFactor");

        let cluster_config = config(&[("default.replication.factor", "3")]);
        let inheriting = Wanted { brokers: 1, cluster_config, ..Wanted::default() };
        let step = next_step(&inheriting, None, &TopicStatus::default());
        assert_eq!(stalled_field(step), "spec.replicationFactor");
    }

    #[test]
    fn adoption_grows_and_configures_but_keeps_what_records_depend_on() {
        let protective = [("retention.ms", "-1"), ("cleanup.policy", "compact")];
        let mut seen = topic(1, 3, &[("retention.bytes", "5"), ("segment.ms", "5")]);
        seen.config.extend(config(&protective));
        let mut status = TopicStatus::default();
        let step = settle(&wanted(6, 3, &[("write.caching", "true")]), &mut seen, &mut status);
        assert_eq!(step, Step::Done { kept: config(&protective) });
        assert_eq!(seen.config, config(&[protective[0], protective[1], ("write.caching", "true")]));
        assert_eq!(status.partitions, Some(6));
    }

    #[test]
    fn a_setting_taken_out_of_the_resource_returns_to_the_default() {
        let (mut seen, mut status) = (topic(1, 3, &[]), TopicStatus::default());
        settle(&wanted(1, 3, &[("retention.ms", "-1")]), &mut seen, &mut status);
        assert_eq!(status.applied_settings, ["retention.ms"]);
        settle(&wanted(1, 3, &[]), &mut seen, &mut status);
        assert_eq!((seen.config, status.applied_settings), (Config::new(), vec![]));
    }

    #[test]
    fn a_resource_that_never_fitted_neither_adopts_nor_changes_the_topic() {
        let (mut seen, mut status) = (topic(6, 3, &[("segment.ms", "5")]), TopicStatus::default());
        assert_eq!(
            stalled_field(settle(&wanted(1, 2, &[]), &mut seen, &mut status)),
            "spec.partitions"
        );
        assert_eq!((seen.config.len(), status.partitions, status.topic_id), (1, Some(6), None));
    }

    #[test]
    fn a_new_factor_is_ordered_awaited_and_reversed_but_a_loan_changes_nothing() {
        let (mut seen, mut status) = (topic(1, 2, &[]), TopicStatus::default());
        seen.layout.partitions[0].adding = vec![BrokerId(1)];
        let mut step = |factor, seen: &mut _| settle(&wanted(1, factor, &[]), seen, &mut status);
        assert_eq!(step(3, &mut seen), Step::Replicate(3));
        assert_eq!(step(2, &mut seen), Step::AwaitReplicas);
        assert_eq!(step(1, &mut seen), Step::Replicate(1));
        seen.layout.partitions[0].removing = vec![BrokerId(1)];
        assert_eq!(step(1, &mut seen), Step::Done { kept: Config::new() });
        assert_eq!(status.replication_factor, Some(1));
    }

    #[test]
    fn an_adopted_topic_gets_its_settings_even_while_stalled() {
        let (mut seen, mut status) = (topic(6, 3, &[]), TopicStatus::default());
        settle(&wanted(6, 3, &[]), &mut seen, &mut status);
        let step = settle(&wanted(6, 4, &[("segment.ms", "5")]), &mut seen, &mut status);
        assert_eq!(stalled_field(step), "spec.replicationFactor");
        assert_eq!(seen.config, config(&[("segment.ms", "5")]));
    }

    #[test]
    fn a_partition_without_a_leader_is_waited_for() {
        let mut seen = topic(3, 1, &[]);
        seen.layout.partitions[2].leader = None;
        let step = settle(&wanted(3, 1, &[]), &mut seen, &mut TopicStatus::default());
        assert_eq!(step, Step::AwaitLeader { partition: 2 });
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_resource_without_retention_never_shortens_it(
            topic_hours in -1..300_i64,
            cluster_hours in [of(-1..300_i64), of(-1..300_i64)],
        ) {
            let cluster = |hours: Option<i64>| -> Config {
                hours.iter().map(|n| ("log.retention.hours".to_owned(), n.to_string())).collect()
            };
            let milliseconds = (topic_hours * 3_600_000).max(-1).to_string();
            let mut seen = topic(1, 3, &[("retention.ms", &milliseconds)]);
            seen.cluster_config = cluster(cluster_hours[0]);
            let wanted = Wanted { cluster_config: cluster(cluster_hours[1]), ..wanted(1, 3, &[]) };
            settle(&wanted, &mut seen, &mut TopicStatus::default());

            let span = |hours: i64| if hours < 0 { i64::MAX } else { hours };
            let needed = cluster_hours.iter().any(|n| span(n.unwrap_or(168)) < span(topic_hours));
            prop_assert_eq!(seen.config.contains_key("retention.ms"), needed);
        }
    }
}
