//! The state of the cluster, as the operator needs it.

use super::Controller;
use super::outlook::Outlook;
use super::permits::cannot_spare;
use crate::broker::metadata::{Broker, Move, PartitionState};
use crate::wire::steering::{BLOCKERS_LISTED, Blocker, BrokerReport, Report};

impl Controller {
    pub(super) fn report(&self) -> Report {
        let (image, outlook) = (&self.image, self.outlook());
        let mut report = Report {
            controller: image.controller.map(|id| id.0),
            intent: (*image.intent).clone(),
            brokers: image.brokers.iter().map(|(id, broker)| (id.0, describe(broker))).collect(),
            outages: image.outages + self.outages,
            rebalance_pending: self.is_rebalance_pending(&outlook.settings),
            misfit: self.misfit(),
            ..Report::default()
        };
        for topic in image.topics.values() {
            let settings = image.topic_settings(topic);
            for (id, state) in topic.states() {
                count(&mut report, state, &outlook);
                let Some(cause) = cannot_spare(state, &settings, image, &outlook) else { continue };
                for needed in &state.isr {
                    let broker = report.brokers.entry(needed.0).or_default();
                    broker.blocked_by += 1;
                    if broker.blockers.len() < BLOCKERS_LISTED {
                        let (topic, cause) = (topic.name.to_string(), cause.clone());
                        broker.blockers.push(Blocker { topic, partition: id.index, cause });
                    }
                }
            }
        }
        report
    }
}

fn describe(broker: &Broker) -> BrokerReport {
    BrokerReport {
        epoch: broker.epoch.0,
        alive: broker.alive,
        rack: broker.member.rack.clone(),
        host: broker.member.direct.host.clone(),
        permit: broker.permit,
        ..BrokerReport::default()
    }
}

fn count(report: &mut Report, state: &PartitionState, outlook: &Outlook) {
    report.partitions += 1;
    report.offline += usize::from(state.leader.is_none());
    report.under_replicated += usize::from(state.is_under_replicated());
    match &state.moving {
        Some(Move { from, to }) if from == to => report.borrowing += 1,
        Some(_) => report.moving += 1,
        None => {}
    }
    report.returning_leaders += usize::from(outlook.returning_leader(state).is_some());
    for id in &state.replicas {
        let broker = report.brokers.entry(id.0).or_default();
        broker.replicas += 1;
        broker.leaders += usize::from(state.leader == Some(*id));
        broker.behind += usize::from(state.leader.is_some() && state.is_behind(id));
    }
}
