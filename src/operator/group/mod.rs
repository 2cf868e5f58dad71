//! Reconciles ConsumerGroups: sets starting offsets, resets them, and reports members and lag.

mod plan;
mod reset;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use self::plan::Observed;
use super::admin::{Admin, Group, Offsets, Refusal, TopicLayout};
use super::context::Context;
use super::managed::{self, Managed, NO_TOPIC, retrying};
use super::outcome::{Outcome, Remark};
use crate::api::group::{GroupStatus, Position};
use crate::api::{BrokerCluster, ClusterRef, ConsumerGroup, DeletionPolicy, Problem};

pub async fn run(context: Arc<Context>) {
    managed::kubernetes::run(Arc::clone(&context), &context.groups).await;
}

impl Managed for ConsumerGroup {
    const NAME_FIELD: &str = "spec.groupId";
    const INTERVAL: Duration = Duration::from_secs(5);

    fn cluster_ref(&self) -> &ClusterRef {
        &self.spec.cluster_ref
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn subject(&self) -> String {
        self.group_id()
    }

    fn has_adopted(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.state.is_some())
    }

    fn other_names(&self) -> Vec<(String, &str)> {
        let topics = self.spec.topics.iter().enumerate();
        topics.map(|(index, topic)| (format!("spec.topics[{index}]"), topic.as_str())).collect()
    }

    fn remarks(&self, status: &GroupStatus) -> Vec<Remark> {
        let lagging = self.spec.max_lag.zip(status.lag).map(|(max, lag)| {
            let holds = lag > max;
            let (reason, place) =
                if holds { ("AboveMaxLag", "above") } else { ("WithinMaxLag", "within") };
            let message = format!("the lag is {place} spec.maxLag, {max}");
            Remark { kind: "Lagging", holds, reason, message }
        });
        lagging.into_iter().collect()
    }

    async fn converge(
        &self,
        _cluster: &BrokerCluster,
        admin: &Admin,
        status: &mut GroupStatus,
    ) -> anyhow::Result<Outcome> {
        let start = match self.check().and_then(|()| self.spec.start()) {
            Ok(start) => start,
            Err(problem) => return Ok(problem.into()),
        };
        let group = admin.group(&self.group_id()).await?;
        let description = group.describe().await?;
        status.state = Some(description.state);
        status.members = Some(description.members as i32);
        status.idle_members = Some(description.idle_members as i32);

        let reset = reset::apply_once(self, admin, &group, description.members, status).await?;
        let (seen, starts, ends) = observe(admin, &group, &self.spec.topics, start, status).await?;
        status.topics = plan::lag(&seen, &starts, &ends, &status.topics);
        status.lag = Some(status.topics.iter().map(|topic| topic.lag).sum());

        let started =
            starts.is_empty() || (description.members == 0 && commit(&group, starts).await?);
        Ok(outcome(self, &seen, started, reset))
    }

    async fn delete(&self, admin: &Admin) -> Result<(), Outcome> {
        let deleted = async {
            admin.group(&self.group_id()).await?.delete().await?;
            admin.write_note(reset::note_key(self), None).await
        };
        deleted.await.map_err(|error| match Refusal::behind(&error) {
            Some(ResponseError::NonEmptyGroup) => {
                let advice = "the group still has members; stop them, or choose Retain";
                Outcome::reconciling("GroupInUse", Problem::new("spec.deletionPolicy", advice))
            }
            _ => retrying(error),
        })
    }
}

/// Also returns where each partition without an offset starts, and where each partition ends.
async fn observe(
    admin: &Admin,
    group: &Group<'_>,
    listed: &[String],
    start: Option<Position>,
    status: &GroupStatus,
) -> anyhow::Result<(Observed, Offsets, Offsets)> {
    let (seen, layouts, ends) = survey(admin, group, listed).await?;
    let positions = plan::starting_positions(start, &seen, &status.topics);
    let found = admin.list_offsets(&layouts, &positions).await?;
    Ok((seen, plan::starting_offsets(&positions, &found, &ends), ends))
}

/// The group's topics, and where each of their partitions ends.
async fn survey(
    admin: &Admin,
    group: &Group<'_>,
    listed: &[String],
) -> anyhow::Result<(Observed, BTreeMap<String, TopicLayout>, Offsets)> {
    let committed = group.committed().await?;
    let mut topics: BTreeSet<String> = listed.iter().cloned().collect();
    if topics.is_empty() {
        topics.extend(committed.keys().map(|partition| partition.topic.clone()));
    }
    let topics: Vec<&str> = topics.iter().map(String::as_str).collect();
    let layouts = admin.topics(&topics).await?;
    let seen = Observed::new(&topics, &layouts, committed);
    let ends = admin.list_offsets(&layouts, &seen.all_at(Position::Latest)).await?;
    Ok((seen, layouts, ends))
}

async fn commit(group: &Group<'_>, mut starts: Offsets) -> anyhow::Result<bool> {
    // A consumer may have come, committed and gone during the lookups.
    let committed = group.committed().await?;
    starts.retain(|partition, _| !committed.contains_key(partition));
    unless_joined(group.commit(&starts, None).await)
}

/// False if a consumer joined first. The coordinator decides that, so a live group is never moved.
fn unless_joined(committed: anyhow::Result<()>) -> anyhow::Result<bool> {
    let Err(error) = committed else { return Ok(true) };
    match Refusal::behind(&error) {
        Some(
            ResponseError::UnknownMemberId
            | ResponseError::IllegalGeneration
            | ResponseError::RebalanceInProgress,
        ) => Ok(false),
        _ => Err(error),
    }
}

fn outcome(resource: &ConsumerGroup, seen: &Observed, started: bool, reset: bool) -> Outcome {
    match seen.missing_topic().filter(|_| !resource.spec.topics.is_empty()) {
        Some(topic) => {
            let advice = format!("there is no topic {topic:?}; create it, or take it off the list");
            Outcome::reconciling(NO_TOPIC, Problem::new("spec.topics", advice))
        }
        None if !reset => {
            let advice = "waits until the group has no members; stop its consumers";
            Outcome::reconciling("GroupInUse", Problem::new("spec.reset", advice))
        }
        None if started => Outcome::ready("the group matches its spec"),
        // Some clients never commit for a partition that is quiet, so this can last for good.
        None => Outcome::ready(
            "while the group has members, they choose where to start in partitions without an offset",
        ),
    }
}
