//! DeleteRecords. The new start goes through the controller, so every replica learns it.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::*;
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::{Server, TopicKey, patience};
use crate::broker::auth::Rights;
use crate::broker::controller::{Command, Request};
use crate::broker::ids::Offset;
use crate::broker::machine::{Outcome, code};
use crate::broker::replica::{Partition, Replica, View};
use crate::wire::kafka::acl::Operation;

const HIGH_WATERMARK: i64 = -1;

impl Server {
    pub(super) async fn delete_records(
        &self,
        rights: &Rights,
        request: DeleteRecordsRequest,
    ) -> DeleteRecordsResponse {
        let view = self.lasting_view();
        let (mut planned, mut commands) = (Vec::new(), Vec::new());
        for topic in &request.topics {
            for wanted in &topic.partitions {
                planned.push(plan(&view, rights, &topic.name, wanted, &mut commands));
            }
        }
        // A failure shows below, as a start that has not moved.
        self.controller
            .ask(Request { commands, dry_run: false }, patience(request.timeout_ms))
            .await;
        let mut planned = planned.into_iter();
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut planned).map(|(wanted, planned)| {
                let start = planned.and_then(|(partition, offset)| {
                    let start = partition.inspect(Replica::first_visible);
                    (start >= offset).then_some(start).ok_or(ResponseError::RequestTimedOut)
                });
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(wanted.partition_index)
                    .with_error_code(code(&start))
                    .with_low_watermark(start.map_or(-1, |start| start.0))
            });
            DeleteRecordsTopicResult::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}

fn plan<'a>(
    view: &'a View,
    rights: &Rights,
    topic: &str,
    wanted: &DeleteRecordsPartition,
    commands: &mut Vec<Command>,
) -> Outcome<(&'a Partition, Offset)> {
    let topic = view.find_topic(rights, Operation::Delete, TopicKey::Name(topic))?;
    if topic.is_internal() {
        return Err(ResponseError::InvalidTopicException);
    }
    let partition = view.find_replica(topic, wanted.partition_index)?;
    partition.inspect(|replica| {
        let (epoch, committed) = (replica.check_leader(None)?, replica.high_watermark());
        let settings = &view.topic_settings[&topic.id];
        if settings.compaction.is_some() && !settings.deletes {
            return Err(ResponseError::PolicyViolation);
        }
        let offset =
            if wanted.offset == HIGH_WATERMARK { committed } else { Offset(wanted.offset) };
        if !(Offset(0)..=committed).contains(&offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        if offset > replica.first_visible() {
            commands.push(Command::DeleteRecords(partition.id, epoch, offset));
        }
        Ok((&**partition, offset))
    })
}
