//! The steps that a topic would take, each as though the one before had succeeded.

use super::plan::{self, Step};
use super::{observe, wanted};
use crate::api::{BrokerCluster, Topic};
use crate::operator::context::Context;
use crate::operator::managed::cluster_key;
use crate::operator::outcome::Outcome;
use crate::operator::preview::{Effect, Notes};

/// Returns the replication factor, if that changes.
pub async fn preview(
    context: &Context,
    topic: &Topic,
    cluster: &BrokerCluster,
    notes: &mut Notes<'_>,
) -> anyhow::Result<Option<usize>> {
    let wanted = wanted(topic, cluster).map_err(Outcome::from)?;
    let ((namespace, name), subject) = (cluster_key(topic), topic.topic_name());
    let mut seen = None;
    if context.cluster(&namespace, &name).is_some() {
        let admin = context.connect(&namespace, &name)?;
        seen = observe(&admin, &subject, &wanted).await?;
        if let Some(seen) = &mut seen {
            seen.cluster_config = admin.cluster_config().await?;
        }
    }
    let (mut status, mut new_factor) = (topic.status.clone().unwrap_or_default(), None);
    loop {
        plan::record(&wanted, seen.as_ref(), &mut status);
        match (plan::next_step(&wanted, seen.as_ref(), &status), &mut seen) {
            (Step::Stall(problem), _) => return Err(Outcome::from(problem).into()),
            (Step::Create, _) => {
                notes.add(Effect::Create, format!("the topic {subject}"));
                return Ok(None);
            }
            (Step::Configure(changes), Some(seen)) => {
                let before = seen.config.clone();
                for (name, value) in changes {
                    let shown = value.as_deref().unwrap_or("the cluster's default");
                    notes.add(Effect::Change, format!("{name} to {shown}"));
                    seen.config.remove(&name);
                    seen.config.extend(value.map(|value| (name, value)));
                }
                let after = [&seen.config, &wanted.cluster_config];
                for name in plan::shortened_retention([&before, &seen.cluster_config], after) {
                    notes.add(Effect::Delete, format!("records outside the new {name}"));
                }
            }
            (Step::Replicate(factor), Some(seen)) => {
                new_factor = Some(factor);
                for partition in &mut seen.layout.partitions {
                    partition.replicas.resize(factor, Default::default());
                    (partition.adding, partition.removing) = Default::default();
                }
            }
            _ => return Ok(new_factor),
        }
    }
}
