//! What an edit would make the controller do, found by making it on a copy.

use uuid::Uuid;

use super::Controller;
use crate::broker::ids::{BrokerId, Incarnation};
use crate::broker::metadata::{Member, Record};
use crate::broker::refusal::{Refusal, refuse};
use crate::wire::steering::{Edit, Forecast};

const MAX_BROKERS: usize = 1000;

impl Controller {
    pub(super) fn forecast(&self, edit: Edit) -> Result<Forecast, Refusal> {
        let (mut copy, size) = (self.clone(), edit.intent.size.unwrap_or(0));
        if size > MAX_BROKERS {
            refuse!(InvalidRequest, "a cluster has at most {MAX_BROKERS} brokers");
        }
        let model = self.image.brokers.values().next().map(|broker| &broker.member);
        let added =
            (0..size as i32).map(BrokerId).filter(|it| !self.image.brokers.contains_key(it));
        for (id, model) in added.zip(model.into_iter().cycle()) {
            // Nobody knows yet in which rack it will land.
            let incarnation = Incarnation(Uuid::from_u128(id.0 as u128));
            let member = Member { id, incarnation, rack: None, ..model.clone() };
            copy.record(Record::BrokerRegistered(member.into()));
        }
        copy.load = None;
        copy.configure(None, edit.settings.into_iter().collect(), false)?;
        copy.intend(edit.intent)?;
        for (topic, factor) in edit.factors {
            copy.replicate(&topic, factor)?;
        }
        copy.arrange();

        let mut forecast = Forecast { report: copy.report(), ..Forecast::default() };
        for topic in self.image.topics.values() {
            let gains = topic.states().filter_map(|(id, before)| {
                let after = &copy.image.partition(id)?.replicas;
                let gained = after.iter().filter(|it| !before.replicas.contains(it)).count();
                (gained > 0).then_some((id.index, gained))
            });
            let gains: Vec<_> = gains.collect();
            forecast.copies.extend((!gains.is_empty()).then(|| (topic.name.to_string(), gains)));
        }
        Ok(forecast)
    }
}
