//! Reconciles Topics: creates or adopts the topic, grows it, and corrects its settings and
//! replication factor.

mod plan;
mod preview;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

pub use self::plan::shortened_retention;
use self::plan::{Observed, Step, Wanted};
pub use self::preview::preview;
use super::admin::{Admin, Config, Refusal};
use super::context::Context;
use super::managed::{self, Managed, retrying};
use super::outcome::Outcome;
use crate::api::topic::TopicStatus;
use crate::api::{BrokerCluster, ClusterRef, DeletionPolicy, Problem, Topic};

/// Enough to configure, replicate, grow, and see the result.
const STEPS_PER_PASS: usize = 4;

pub async fn run(context: Arc<Context>) {
    managed::kubernetes::run(Arc::clone(&context), &context.topics).await;
}

impl Managed for Topic {
    const NAME_FIELD: &str = "spec.topicName";
    const INTERVAL: Duration = Duration::from_secs(10);

    fn cluster_ref(&self) -> &ClusterRef {
        &self.spec.cluster_ref
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn subject(&self) -> String {
        self.topic_name()
    }

    fn has_adopted(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.topic_id.is_some())
    }

    async fn converge(
        &self,
        cluster: &BrokerCluster,
        admin: &Admin,
        status: &mut TopicStatus,
    ) -> anyhow::Result<Outcome> {
        let wanted = match wanted(self, cluster) {
            Ok(wanted) => wanted,
            Err(problem) => return Ok(problem.into()),
        };
        let name = self.topic_name();
        let mut last = None;
        for _ in 0..STEPS_PER_PASS {
            let seen = observe(admin, &name, &wanted).await?;
            plan::record(&wanted, seen.as_ref(), status);
            let step = plan::next_step(&wanted, seen.as_ref(), status);
            status.bytes_remaining = match seen.filter(|_| step == Step::AwaitReplicas) {
                Some(seen) => Some(admin.bytes_remaining(&name, &seen.layout).await),
                None => None,
            };
            if last.as_ref() == Some(&step) {
                break;
            }
            if let Some(outcome) = act(admin, &name, &wanted, &step).await? {
                return Ok(outcome);
            }
            last = Some(step);
        }
        Ok(Outcome::reconciling("Applying", "waiting for the brokers to show the change"))
    }

    async fn delete(&self, admin: &Admin) -> Result<(), Outcome> {
        let id = self.status.as_ref().and_then(|status| status.topic_id.as_ref()?.parse().ok());
        let Some(id) = id else { return Ok(()) };
        admin.delete_topic(id).await.map_err(|error| match Refusal::behind(&error) {
            Some(ResponseError::TopicDeletionDisabled) => {
                let advice =
                    "the cluster has delete.topic.enable off; turn it on, or choose Retain";
                Outcome::stalled("DeletionDisabled", Problem::new("spec.deletionPolicy", advice))
            }
            _ => retrying(error),
        })
    }
}

fn wanted(topic: &Topic, cluster: &BrokerCluster) -> Result<Wanted, Problem> {
    topic.check()?;
    Ok(Wanted {
        partitions: topic.spec.partitions,
        replication_factor: topic.spec.replication_factor,
        config: topic.spec.settings()?,
        brokers: cluster.spec.replicas,
        // Settings that are invalid never come into force.
        cluster_config: cluster.spec.settings().unwrap_or_default(),
    })
}

async fn observe(admin: &Admin, name: &str, wanted: &Wanted) -> anyhow::Result<Option<Observed>> {
    let Some(mut layout) = admin.topics(&[name]).await?.remove(name) else { return Ok(None) };
    admin.add_moves(name, &mut layout).await?;
    let config = admin.topic_config(name).await?;
    let needed = wanted.leaves_out_retention(&config);
    let cluster_config = if needed { admin.cluster_config().await? } else { Config::new() };
    Ok(Some(Observed { layout, config, cluster_config }))
}

/// Returns the outcome if the pass ends here.
async fn act(
    admin: &Admin,
    name: &str,
    wanted: &Wanted,
    step: &Step,
) -> anyhow::Result<Option<Outcome>> {
    let done = match step {
        Step::Create => {
            let factor = wanted.replication_factor.map(i16::try_from).transpose()?;
            admin.create_topic(name, wanted.partitions, factor, &wanted.config).await
        }
        Step::Configure(changes) => admin.alter_topic_config(name, changes).await,
        Step::Grow(partitions) => admin.grow_topic(name, *partitions).await,
        Step::Replicate(factor) => match admin.replicate(name, *factor).await {
            Err(error) if Refusal::behind(&error).is_some() => {
                return Ok(Some(too_few_brokers(&error)));
            }
            other => other,
        },
        Step::AwaitReplicas => {
            let message = "the replication factor changes once the replicas are in sync";
            return Ok(Some(Outcome::reconciling("MovingReplicas", message)));
        }
        Step::AwaitLeader { partition } => {
            let message = format!("partition {partition} has no leader");
            return Ok(Some(Outcome::reconciling("PartitionOffline", message)));
        }
        Step::Stall(problem) => return Ok(Some(problem.clone().into())),
        Step::Done { kept } => return Ok(Some(ready(kept))),
    };
    done.map_or_else(explain, |()| Ok(None))
}

fn ready(kept: &Config) -> Outcome {
    if kept.is_empty() {
        return Outcome::ready("the topic matches its spec");
    }
    let kept: Vec<_> = kept.iter().map(|(name, value)| format!("{name}={value}")).collect();
    Outcome::ready(format!(
        "the topic keeps its own {}, since the cluster's default would delete records sooner; \
         set it in spec.config to change it",
        kept.join(" and ")
    ))
}

/// Traces a refusal back to the field behind it.
fn explain(error: anyhow::Error) -> anyhow::Result<Option<Outcome>> {
    let field = match Refusal::behind(&error) {
        // A client was quicker, and the next step adopts its topic.
        Some(ResponseError::TopicAlreadyExists) => return Ok(None),
        Some(ResponseError::InvalidReplicationFactor) => return Ok(Some(too_few_brokers(&error))),
        Some(ResponseError::InvalidPartitions | ResponseError::PolicyViolation) => {
            "spec.partitions"
        }
        Some(ResponseError::InvalidConfig) => "spec.config",
        Some(ResponseError::InvalidTopicException) => Topic::NAME_FIELD,
        _ => return Err(error),
    };
    Ok(Some(Outcome::stalled("Refused", Problem::new(field, format!("{error:#}")))))
}

/// The plan has checked the factor against the cluster's size, so some brokers have yet to start.
fn too_few_brokers(error: &anyhow::Error) -> Outcome {
    let problem = Problem::new("spec.replicationFactor", format!("{error:#}"));
    Outcome::reconciling("WaitingForBrokers", problem)
}
