//! Which APIs there are, and the way from a frame to a handler and back.

use anyhow::{Context, bail, ensure};
use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, SaslAuthenticateResponse, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use super::Server;
use super::connection::Client;
use crate::broker::auth::Meter;
use crate::broker::gather::Gather;
use crate::broker::group::{self, Caller};
use crate::wire::frame::put_frame;
use crate::wire::kafka::fields::{Encoding, FieldReader};

/// Produce is listed from version 0, since older librdkafka turns compression off otherwise, but
/// as in Kafka it is served from version 3.
const APIS: &[(ApiKey, i16, i16)] = &[
    (ApiKey::Produce, 0, 13),
    (ApiKey::Fetch, 4, 18),
    (ApiKey::ListOffsets, 1, 11),
    (ApiKey::Metadata, 0, 13),
    (ApiKey::FindCoordinator, 0, 6),
    (ApiKey::ApiVersions, 0, 4),
    (ApiKey::CreateTopics, 2, 7),
    (ApiKey::DeleteTopics, 1, 6),
    (ApiKey::InitProducerId, 0, 5),
    (ApiKey::DeleteRecords, 0, 2),
    // Later versions are for Kafka's brokers alone.
    (ApiKey::AddPartitionsToTxn, 0, 3),
    (ApiKey::AddOffsetsToTxn, 0, 4),
    (ApiKey::EndTxn, 0, 5),
    (ApiKey::WriteTxnMarkers, 1, 2),
    (ApiKey::TxnOffsetCommit, 0, 6),
    (ApiKey::DescribeProducers, 0, 0),
    (ApiKey::DescribeTransactions, 0, 0),
    (ApiKey::ListTransactions, 0, 2),
    (ApiKey::ListConfigResources, 0, 1),
    (ApiKey::OffsetForLeaderEpoch, 2, 4),
    (ApiKey::DescribeConfigs, 1, 4),
    (ApiKey::AlterConfigs, 0, 2),
    (ApiKey::DescribeLogDirs, 1, 5),
    (ApiKey::CreatePartitions, 0, 3),
    (ApiKey::ElectLeaders, 0, 2),
    (ApiKey::IncrementalAlterConfigs, 0, 1),
    (ApiKey::AlterPartitionReassignments, 0, 1),
    (ApiKey::ListPartitionReassignments, 0, 0),
    (ApiKey::DescribeCluster, 0, 2),
    (ApiKey::DescribeTopicPartitions, 0, 0),
    (ApiKey::SaslHandshake, 0, 1),
    (ApiKey::SaslAuthenticate, 0, 2),
    (ApiKey::DescribeAcls, 1, 3),
    (ApiKey::CreateAcls, 1, 3),
    (ApiKey::DeleteAcls, 1, 3),
    (ApiKey::DescribeClientQuotas, 0, 1),
    (ApiKey::AlterClientQuotas, 0, 1),
    (ApiKey::DescribeUserScramCredentials, 0, 0),
    (ApiKey::AlterUserScramCredentials, 0, 0),
];

/// The levels by which clients choose the newer protocols.
const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];

/// Decoding multiplies a request's size, so only those that are mostly bytes may be large.
fn max_request_bytes(api: ApiKey) -> usize {
    match api {
        ApiKey::Produce => usize::MAX,
        ApiKey::JoinGroup | ApiKey::SyncGroup => 16 << 20,
        _ => 4 << 20,
    }
}

fn apis() -> impl Iterator<Item = (ApiKey, i16, i16)> {
    APIS.iter().chain(group::APIS).copied()
}

#[derive(Clone, Copy)]
pub struct Header {
    pub api: ApiKey,
    pub version: i16,
    correlation_id: i32,
}

pub struct Call {
    pub header: Header,
    pub client_id: StrBytes,
    pub body: FieldReader,
}

impl Call {
    pub fn parse(frame: BytesMut) -> anyhow::Result<Self> {
        let size = frame.len();
        let mut body = FieldReader { rest: frame, encoding: Encoding::Classic };
        let (key, version, correlation_id) = (body.i16()?, body.i16()?, body.i32()?);
        let offered = apis().find(|&(api, ..)| api as i16 == key);
        let (api, oldest, newest) =
            offered.with_context(|| format!("API {key} is not supported"))?;
        let header = Header { api, version, correlation_id };
        if !(oldest..=newest).contains(&version) {
            // Only here can the client be told, and try again.
            ensure!(api == ApiKey::ApiVersions, "{api:?} version {version} is not supported");
            return Ok(Self { header, client_id: StrBytes::default(), body });
        }
        let limit = max_request_bytes(api);
        ensure!(size <= limit, "a {api:?} request of {size} bytes is over the limit of {limit}");
        let client_id = body.string()?;
        body.encoding = Encoding::flexible_if(api.request_header_version(version) >= 2);
        body.skip_tags()?;
        Ok(Self { header, client_id, body })
    }
}

impl Header {
    pub fn put_response_header(self, out: &mut BytesMut) {
        out.put_i32(self.correlation_id);
        Encoding::flexible_if(self.api.response_header_version(self.version) >= 1)
            .put_tags(out, None);
    }

    pub fn respond(self, response: &impl Encodable, out: &mut Gather) -> anyhow::Result<()> {
        put_frame(out.fields(), |out| {
            self.put_response_header(out);
            response.encode(out, self.version)
        })
        .with_context(|| format!("cannot encode a {:?} response", self.api))
    }
}

/// For every API but Produce.
pub async fn answer(
    server: &Server,
    client: &Client<'_>,
    meter: Option<Meter>,
    call: Call,
    out: &mut Gather,
) -> anyhow::Result<()> {
    let Call { header, client_id, body } = call;
    let Header { api, version, .. } = header;
    let (listener, groups) = (client.listener, &server.groups);
    let caller =
        &Caller { client_id, host: client.host, rights: client.rights(&server.store.view()) };
    let (rights, too_late) = (&caller.rights, ResponseError::IllegalSaslState.code());
    let mut body = body.rest.freeze();
    macro_rules! request {
        () => {
            Decodable::decode(&mut body, version)
                .with_context(|| format!("a {api:?} request is malformed"))?
        };
    }
    macro_rules! respond {
        ($($api:ident => $response:expr,)*) => {
            match api {
                ApiKey::Fetch => server.fetch(client, meter, header, request!(), out).await,
                ApiKey::ApiVersions => api_versions(header, out),
                $(ApiKey::$api => header.respond(&$response, out),)*
                _ => bail!("{api:?} has no handler"),
            }
        };
    }
    respond! {
        ListOffsets => server.list_offsets(rights, version, request!()),
        OffsetForLeaderEpoch => server.offset_for_leader_epoch(rights, request!()),
        DeleteRecords => server.delete_records(rights, request!()).await,
        InitProducerId => server.init_producer_id(rights, version, request!()).await,
        AddPartitionsToTxn => server.add_partitions_to_txn(rights, version, request!()).await,
        AddOffsetsToTxn => server.add_offsets_to_txn(rights, version, request!()).await,
        TxnOffsetCommit => server.txn_offset_commit(caller, version, request!()).await,
        EndTxn => server.end_txn(rights, version, request!()).await,
        WriteTxnMarkers => server.write_txn_markers(rights, request!()).await,
        DescribeProducers => server.describe_producers(rights, request!()),
        DescribeTransactions => server.describe_transactions(rights, request!()).await,
        ListTransactions => server.list_transactions(rights, request!()).await,
        ListConfigResources => server.list_config_resources(rights, version, request!()),
        Metadata => server.metadata(rights, listener, version, request!()).await,
        DescribeCluster => server.describe_cluster(rights, listener, request!()),
        DescribeTopicPartitions => server.describe_topic_partitions(rights, request!()),
        CreateTopics => server.create_topics(rights, request!()).await,
        CreatePartitions => server.create_partitions(rights, request!()).await,
        DeleteTopics => server.delete_topics(rights, request!()).await,
        DescribeConfigs => server.describe_configs(rights, request!()),
        AlterConfigs => server.alter_configs(rights, request!()).await,
        IncrementalAlterConfigs => server.incremental_alter_configs(rights, request!()).await,
        ElectLeaders => server.elect_leaders(rights, version, request!()).await,
        AlterPartitionReassignments => server.alter_reassignments(rights, request!()).await,
        ListPartitionReassignments => server.list_reassignments(rights, request!()),
        DescribeLogDirs => server.describe_log_dirs(rights, request!()),
        FindCoordinator => server.find_coordinator(rights, listener, version, request!()).await,
        SaslHandshake => SaslHandshakeResponse::default().with_error_code(too_late),
        SaslAuthenticate => SaslAuthenticateResponse::default().with_error_code(too_late),
        DescribeAcls => server.describe_acls(rights, request!()),
        CreateAcls => server.create_acls(rights, request!()).await,
        DeleteAcls => server.delete_acls(rights, request!()).await,
        DescribeClientQuotas => server.describe_quotas(rights, request!()),
        AlterClientQuotas => server.alter_quotas(rights, request!()).await,
        DescribeUserScramCredentials => server.describe_credentials(rights, request!()),
        AlterUserScramCredentials => server.alter_credentials(rights, request!()).await,
        JoinGroup => groups.join_group(caller, version, request!()).await,
        SyncGroup => groups.sync_group(caller, version, request!()).await,
        Heartbeat => groups.heartbeat(caller, version, request!()).await,
        LeaveGroup => groups.leave_group(caller, version, request!()).await,
        OffsetCommit => groups.offset_commit(caller, version, request!()).await,
        OffsetFetch => groups.offset_fetch(caller, version, request!()).await,
        OffsetDelete => groups.offset_delete(caller, version, request!()).await,
        DescribeGroups => groups.describe_groups(caller, version, request!()).await,
        ConsumerGroupHeartbeat => groups.consumer_heartbeat(caller, version, request!()).await,
        ConsumerGroupDescribe => groups.describe_consumers(caller, version, request!()).await,
        ListGroups => groups.list_groups(caller, version, request!()).await,
        DeleteGroups => groups.delete_groups(caller, version, request!()).await,
    }
}

pub fn api_versions(mut header: Header, out: &mut Gather) -> anyhow::Result<()> {
    let mut response = ApiVersionsResponse::default();
    for (api, oldest, newest) in apis() {
        let versions = ApiVersion::default().with_min_version(oldest).with_max_version(newest);
        response.api_keys.push(versions.with_api_key(api as i16));
        if api == ApiKey::ApiVersions && !(oldest..=newest).contains(&header.version) {
            response.error_code = ResponseError::UnsupportedVersion.code();
            header.version = 0;
        }
    }
    // Before version 4 a feature's range could not start at 0.
    for (name, level) in FEATURES.into_iter().filter(|_| header.version >= 3) {
        let supported =
            SupportedFeatureKey::default().with_name(name.into()).with_max_version(level);
        response.supported_features.extend((header.version >= 4).then_some(supported));
        let finalized = FinalizedFeatureKey::default().with_name(name.into());
        response
            .finalized_features
            .push(finalized.with_min_version_level(level).with_max_version_level(level));
        response.finalized_features_epoch = 0;
    }
    header.respond(&response, out)
}

#[cfg(test)]
mod tests {
    use crate::wire::kafka::settings;

    const PAGE: &str = include_str!("../../../docs/compatibility.md");

    #[test]
    fn the_docs_list_every_api_and_setting() {
        for (api, oldest, newest) in super::apis() {
            let range = if oldest == newest { String::new() } else { format!("–{newest}") };
            let entry = format!(" {api:?} {oldest}{range}");
            assert!([",", " |"].iter().any(|end| PAGE.contains(&(entry.clone() + end))), "{entry}");
        }
        for setting in settings::ALL {
            let names: Vec<_> =
                setting.broker_names.iter().map(|it| format!("`{}`", it.0)).collect();
            let default = setting.default.unwrap_or_default();
            let row = format!("| {} | {default} | {} |", names.join(", "), setting.meaning);
            assert!(PAGE.contains(&row), "{row}");
        }
    }
}
