//! The controller's decisions: commands and events in, metadata records out.
//!
//! Records are applied to the controller's own image at once. No reply leaves until they are in
//! the log, and a controller whose write fails is thrown away, image and all.

mod brokers;
mod command;
mod forecast;
mod leadership;
mod moves;
mod outlook;
mod permits;
mod placement;
mod report;
mod security;
mod steering;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::BTreeMap;
use std::time::Instant;

pub use command::*;
pub use topics::check_topic_name;

use self::leadership::{Draft, LogEnds};
use self::outlook::Outlook;
use super::ids::*;
use super::metadata::{Image, Overrides, PartitionState, Record, TopicSettings};
use super::refusal::{Refusal, refuse};

const PRODUCER_ID_BLOCK: i64 = 1000;

type Decision = Result<Answer, Refusal>;

#[derive(Clone)]
pub struct Controller {
    image: Image,
    records: Vec<Record>,
    /// From suspects, by their epoch. A new controller is simply told again.
    log_ends: BTreeMap<PartitionId, LogEnds>,
    /// Replicas and leaders per broker, kept while only topics are being added.
    load: Option<placement::Load>,
    /// Brokers that have just registered, and when clients can be expected to reach each.
    settling: BTreeMap<BrokerId, Instant>,
    /// Not yet recorded.
    outages: u64,
}

impl Controller {
    pub fn new(image: Image, id: BrokerId, startup_settings: Overrides) -> Self {
        let mut controller = Self {
            image,
            records: Vec::new(),
            log_ends: BTreeMap::new(),
            load: None,
            settling: BTreeMap::new(),
            outages: 0,
        };
        controller.record(Record::ControllerElected { id, startup_settings });
        controller
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// The records decided since the last call. They must enter the log together.
    pub fn take_records(&mut self) -> Vec<Record> {
        if let outages @ 1.. = std::mem::take(&mut self.outages) {
            self.record(Record::OutagesBegan(outages));
        }
        std::mem::take(&mut self.records)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.settling.values().min().copied()
    }

    pub fn handle_time(&mut self, now: Instant) {
        if self.settling.extract_if(.., |_, settled| *settled <= now).count() > 0 {
            self.change_all(|_| ());
        }
    }

    pub fn handle_request(&mut self, request: Request) -> Reply {
        let mut scratch = request.dry_run.then(|| self.clone());
        let controller = scratch.as_mut().unwrap_or(self);
        let answers = request.commands.into_iter().map(|command| controller.decide(command));
        let answers = answers.collect();
        self.arrange();
        Reply { position: self.image.position, answers }
    }

    fn decide(&mut self, command: Command) -> Decision {
        match command {
            Command::ChangeIsr(change) => self.change_isr(change),
            Command::ReportLogEnd { id, broker, epoch, end } => {
                if self.image.partition(id).is_some_and(PartitionState::awaits_longest_log) {
                    self.log_ends.entry(id).or_default().insert(broker, (epoch, end));
                    self.change(id, |_| ());
                }
                Ok(Answer::Done)
            }
            Command::ReportPurged { topic: id, broker } => {
                if self.image.deleted.get(&id).is_some_and(|holders| holders.contains(&broker)) {
                    self.record(Record::TopicPurged { id, broker });
                }
                Ok(Answer::Done)
            }
            Command::TakePermit { broker, epoch } => self.take_permit(broker, epoch),
            Command::TakeProducerIds => {
                let first = self.image.next_producer_id.0;
                let next = ProducerId(first + PRODUCER_ID_BLOCK);
                self.record(Record::ProducerIdsTaken { next });
                Ok(Answer::ProducerIds(first..next.0))
            }
            Command::CreateInternalTopic(id, name) => self.create_internal_topic(id, &name),
            Command::DeleteRecords(id, epoch, offset) => self.delete_records(id, (epoch, offset)),
            Command::CreateTopic(topic) => self.create_topic(topic),
            Command::GrowTopic { name, partitions, replicas } => {
                self.grow_topic(&name, partitions, replicas)
            }
            Command::DeleteTopic(topic) => self.delete_topic(&topic),
            Command::Configure { topic, changes, replace } => {
                self.configure(topic.as_deref(), changes, replace)
            }
            Command::Elect { topic, index, election } => {
                let id = self.find_partition(&topic, index)?;
                self.change(id, |partition| match election {
                    Election::Preferred => partition.elect_preferred(),
                    Election::Unclean => partition.elect_unclean(),
                })?;
                Ok(Answer::Done)
            }
            Command::Reassign { topic, index, to, may_resize } => {
                self.reassign(self.find_partition(&topic, index)?, to, may_resize)
            }
            Command::AddAcl(acl) => self.add_acl(acl),
            Command::RemoveAcls(filter) => self.remove_acls(&filter),
            Command::SetCredentials(user, changes) => self.set_credentials(user, changes),
            Command::SetQuota(entity, changes) => self.set_quota(entity, changes),
            Command::Steer(order) => self.steer(order).map(|reply| Answer::Steered(reply.into())),
        }
    }

    fn change_isr(&mut self, change: IsrChange) -> Decision {
        // A stale change needs no answer: the metadata that outdated it also settles it.
        if self.image.partition(change.id).is_some_and(|state| state.version == change.version) {
            self.change(change.id, |partition| partition.change_isr(&change));
        }
        Ok(Answer::Done)
    }

    fn find_partition(&self, topic: &str, index: i32) -> Result<PartitionId, Refusal> {
        match self.image.topic(topic).filter(|topic| topic.partition(index).is_some()) {
            Some(topic) => Ok(PartitionId { topic: topic.id, index }),
            None => refuse!(UnknownTopicOrPartition, "topic {topic:?} has no partition {index}"),
        }
    }

    fn record(&mut self, record: Record) {
        self.image.apply(record.clone());
        self.records.push(record);
    }

    /// Edits one partition, lets it settle, and records the result.
    fn change<T>(&mut self, id: PartitionId, edit: impl FnOnce(&mut Draft) -> T) -> T {
        let settings = self.image.topic_settings(&self.image.topics[&id.topic]);
        self.change_with(id, &settings, &self.outlook(), edit)
    }

    fn change_topics(
        &mut self,
        topics: impl IntoIterator<Item = TopicId>,
        mut edit: impl FnMut(&mut Draft),
    ) {
        let outlook = self.outlook();
        for topic in topics {
            let state = &self.image.topics[&topic];
            let settings = self.image.topic_settings(state);
            for index in 0..state.partitions.len() as i32 {
                self.change_with(PartitionId { topic, index }, &settings, &outlook, &mut edit);
            }
        }
    }

    fn change_all(&mut self, edit: impl FnMut(&mut Draft)) {
        self.change_topics(self.image.topics.clone().keys().copied(), edit);
    }

    fn change_with<T>(
        &mut self,
        id: PartitionId,
        settings: &TopicSettings,
        outlook: &Outlook,
        edit: impl FnOnce(&mut Draft) -> T,
    ) -> T {
        let before = self.image.partition(id).expect("only known partitions change");
        let mut draft = Draft::new(id, before.clone(), &self.image, settings, outlook);
        let result = edit(&mut draft);
        let mut state = draft.settle(self.log_ends.get(&id));
        if state != *before {
            state.version = PartitionVersion(before.version.0 + 1);
            if state.destination() != before.destination() {
                self.load = None;
            }
            if state.leader.is_some() {
                self.log_ends.remove(&id);
            }
            self.outages +=
                u64::from(settings.takes_writes(before) && !settings.takes_writes(&state));
            self.record(Record::PartitionChanged { id, state });
        }
        result
    }
}
