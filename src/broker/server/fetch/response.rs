//! Fetch's response is written by hand, so that the records are not copied.

use std::collections::BTreeMap;

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::fetch_response::{EpochEndOffset, LeaderIdAndEpoch, NodeEndpoint};
use kafka_protocol::protocol::Encodable;

use super::session::{TopicRef, Wanted};
use super::{Detour, Fetched};
use crate::broker::auth::Rights;
use crate::broker::gather::Gather;
use crate::broker::ids::PartitionId;
use crate::broker::log::EpochEnd;
use crate::broker::machine::{Outcome, code};
use crate::broker::replica::View;
use crate::broker::server::apis::Header;
use crate::wire::kafka::acl::Operation;
use crate::wire::kafka::fields::Encoding;

const DIVERGING_EPOCH_TAG: u8 = 0;
const CURRENT_LEADER_TAG: u8 = 1;
const NODE_ENDPOINTS_TAG: u8 = 0;

pub(super) struct Response<'a> {
    pub view: &'a View,
    pub listener: &'a str,
    pub header: Header,
    pub throttle_ms: i32,
    pub session: i32,
}

impl Response<'_> {
    pub fn write(
        self,
        mut news: Vec<(&Wanted, Outcome<Fetched>)>,
        out: &mut Gather,
    ) -> anyhow::Result<()> {
        let Self { view, listener, header, .. } = self;
        let version = header.version;
        let encoding = Encoding::flexible_if(version >= 12);
        let mut body = Gather::default();
        header.put_response_header(body.fields());
        body.fields().put_i32(self.throttle_ms);
        if version >= 7 {
            body.fields().put_i16(0);
            body.fields().put_i32(self.session);
        }
        let mut leaders = BTreeMap::new();
        encoding.put_length(body.fields(), news.chunk_by(|a, b| a.0.topic == b.0.topic).count());
        for run in news.chunk_by_mut(|a, b| a.0.topic == b.0.topic) {
            match &run[0].0.topic {
                TopicRef::Name(name) => encoding.put_string(body.fields(), name),
                TopicRef::Id(id) => body.fields().put_u128(id.as_u128()),
            }
            encoding.put_length(body.fields(), run.len());
            for (Wanted { topic, index, .. }, result) in run {
                let (mut tagged, mut tag) = (BytesMut::new(), None);
                if let Ok(Fetched {
                    detour: Some(Detour::Diverged(EpochEnd { epoch, end })), ..
                }) = result
                {
                    EpochEndOffset::default()
                        .with_epoch(epoch.0)
                        .with_end_offset(end.0)
                        .encode(&mut tagged, version)?;
                    tag = Some(DIVERGING_EPOCH_TAG);
                } else if let Some(&error) = result.as_ref().err().filter(|_| version >= 16)
                    && let Ok(topic) = view.find_topic(&Rights::All, Operation::Read, topic.key())
                    && let Some((node, epoch)) = view.redirect(
                        error,
                        PartitionId { topic: topic.id, index: *index },
                        listener,
                    )
                {
                    LeaderIdAndEpoch::default()
                        .with_leader_id(node.id)
                        .with_leader_epoch(epoch.0)
                        .encode(&mut tagged, version)?;
                    tag = Some(CURRENT_LEADER_TAG);
                    leaders.insert(node.id, node_as!(NodeEndpoint, node_id, node));
                }
                put_partition(&mut body, version, *index, result);
                encoding.put_tags(body.fields(), tag.map(|tag| (tag, &tagged[..])));
            }
            encoding.put_tags(body.fields(), None);
        }
        let mut endpoints = BytesMut::new();
        if !leaders.is_empty() {
            encoding.put_length(&mut endpoints, leaders.len());
            leaders.values().try_for_each(|leader| leader.encode(&mut endpoints, version))?;
        }
        encoding.put_tags(
            body.fields(),
            (!leaders.is_empty()).then_some((NODE_ENDPOINTS_TAG, &endpoints)),
        );

        out.fields().put_u32(body.length() as u32);
        body.take().into_iter().for_each(|piece| out.push(piece));
        Ok(())
    }
}

fn put_partition(body: &mut Gather, version: i16, index: i32, result: &mut Outcome<Fetched>) {
    let (encoding, out) = (Encoding::flexible_if(version >= 12), body.fields());
    let fetched = result.as_ref().ok();
    out.put_i32(index);
    out.put_i16(code(result));
    out.put_i64(fetched.map_or(-1, |it| it.marks.high_watermark.0));
    out.put_i64(fetched.map_or(-1, |it| it.marks.last_stable.0));
    if version >= 5 {
        out.put_i64(fetched.map_or(-1, |it| it.marks.log_start.0));
    }
    match fetched.map_or(Some(&[][..]), |it| it.aborted.as_deref()) {
        None => encoding.put_null(out),
        Some(aborted) => {
            encoding.put_length(out, aborted.len());
            for transaction in aborted {
                out.put_i64(transaction.producer.0);
                out.put_i64(transaction.first.0);
                encoding.put_tags(out, None);
            }
        }
    }
    if version >= 11 {
        out.put_i32(match fetched.and_then(|it| it.detour) {
            Some(Detour::NearerReplica(broker)) => broker.0,
            _ => -1,
        });
    }
    let slice = result.as_mut().map(|it| std::mem::take(&mut it.slice)).unwrap_or_default();
    encoding.put_length(out, slice.bytes);
    slice.pieces.into_iter().for_each(|piece| body.push(piece));
}
