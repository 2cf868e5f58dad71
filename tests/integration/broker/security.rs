//! Certificates and ACLs on every port of real processes.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use klamm::operator::admin::Admin;
use klamm::operator::pki::{Authority, Profile};
use klamm::wire::kafka::acl::{Acl, Kind, Operation, Pattern, Permission};
use klamm::wire::kafka::client::Connection;
use klamm::wire::net::Dialer;
use klamm::wire::steering::Order;
use klamm::wire::tls::{Connector, PEER_NAME, Pem};
use zookeeper_client::{Acls, Client, CreateMode, Error, TlsOptions};

use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::records::*;

const PATIENCE: Duration = Duration::from_secs(30);
const TLS_COORDINATOR: u16 = 5;
const TLS_LISTENER: u16 = 30;

/// Two brokers with mutual TLS on every port, beside their open listener.
struct Secured {
    cluster: Cluster,
    internal: Authority,
    clients: Authority,
}

fn issue(authority: &Authority, profile: &Profile) -> Pem {
    authority.issue(profile, Duration::from_hours(1), Timestamp::now()).unwrap()
}

fn dialer(authority: &Authority, profile: &Profile) -> Dialer {
    Connector::new(&issue(authority, profile), PEER_NAME).unwrap().into()
}

impl Secured {
    async fn start() -> Self {
        let authority = || Authority::create("", None, Timestamp::now()).unwrap();
        let mut it =
            Self { cluster: Cluster::stopped(2, &[]), internal: authority(), clients: authority() };
        let internal =
            it.write("internal", &it.internal, &Profile::peer("member", ["127.0.0.1".to_owned()]));
        let own = it.write("own", &it.internal, &Profile::client("events"));
        let client = it.write("client", &it.clients, &Profile::peer("server", []));

        let cluster = &mut it.cluster;
        cluster.coordinator_address = cluster.ports.address(TLS_COORDINATOR);
        let listen = format!("--listen={}={internal}", cluster.coordinator_address);
        cluster.start_coordinator_with(&[&listen, "--peer-tls", &internal]);
        for id in 0..2 {
            let listener = format!("--listener=tls={}", cluster.ports.address(TLS_LISTENER + id));
            let tls = format!("--listener-tls=tls={client}");
            let folders = ["--internal-tls", &internal, "--coordinator-tls", &own];
            cluster.start_broker_with(
                id.into(),
                &[&folders[..], &[&listener, &tls, "--listener-auth=tls=MutualTLS"]].concat(),
            );
        }
        cluster.await_running().await;
        cluster.create_topic("t", &[0, 1], &[]).await;
        it
    }

    fn write(&self, name: &str, authority: &Authority, profile: &Profile) -> String {
        let (folder, Pem { chain, key, authorities }) =
            (self.cluster.path(name), issue(authority, profile));
        fs::create_dir_all(&folder).unwrap();
        for (file, text) in [("tls.crt", chain), ("tls.key", key), ("ca.crt", authorities)] {
            fs::write(folder.join(file), text).unwrap();
        }
        folder.display().to_string()
    }

    fn operator(&self) -> Admin {
        Admin::through(
            dialer(&self.internal, &Profile::peer("operator", [])),
            vec![self.cluster.internal_address(0)],
        )
    }

    async fn connect(&self, authority: &Authority) -> anyhow::Result<Connection> {
        let address = self.cluster.ports.address(TLS_LISTENER);
        Connection::open(&dialer(authority, &Profile::client("ann")), &address, PATIENCE).await
    }
}

/// Notes which APIs it has tried.
struct Stranger(Connection, BTreeSet<i16>);

impl Stranger {
    async fn call<R: Request<Response: Debug>>(&mut self, version: i16, request: R) -> String {
        self.1.insert(R::KEY);
        let version = version.min(self.0.version_of::<R>().unwrap());
        format!("{:?}", self.0.call_at(version, &request).await.unwrap())
    }

    /// At the newest version up to `version`, and at the oldest.
    async fn is_denied<R: Request<Response: Debug> + Clone>(
        &mut self,
        error: ResponseError,
        version: i16,
        request: R,
    ) {
        for version in [version, R::VERSIONS.min] {
            let response = self.call(version, request.clone()).await;
            assert!(response.contains(&format!("error_code: {},", error.code())), "{response}");
        }
    }
}

/// A message with these fields set.
macro_rules! message {
    ($($kind:ident)::+ { $($field:ident: $value:expr),* }) => {{
        let mut message = $($kind)::+::default();
        $(message.$field = $value.into();)*
        message
    }};
}

#[tokio::test]
async fn a_user_without_grants_is_denied_every_api() {
    const ANY: i16 = i16::MAX;
    let secured = Secured::start().await;
    let admin = secured.operator();
    eventually("a group", async || {
        admin.group("g").await?.commit(&Default::default(), Some("")).await
    })
    .await;
    let ann = &mut Stranger(secured.connect(&secured.clients).await.unwrap(), BTreeSet::new());
    let (t, g) = (|| name("t"), || GroupId("g".into()));
    let one = |index: i32| vec![index];
    let (topic, group, cluster) =
        (TopicAuthorizationFailed, GroupAuthorizationFailed, ClusterAuthorizationFailed);
    macro_rules! denied_with {
        ($error:ident, $($version:expr => $request:expr,)*) => {
            $(ann.is_denied($error, $version, $request).await;)*
        };
    }
    denied_with! { topic,
        BY_NAME => produce_request("t", -1, batch(&["x"])),
        BY_NAME => fetch_request("t", 0),
        ANY => message!(ListOffsetsRequest { topics: [message!(list_offsets_request::ListOffsetsTopic { name: t(), partitions: [Default::default()] })] }),
        ANY => message!(OffsetForLeaderEpochRequest { topics: [message!(offset_for_leader_epoch_request::OffsetForLeaderTopic { topic: t(), partitions: [Default::default()] })] }),
        ANY => message!(MetadataRequest { topics: vec![message!(metadata_request::MetadataRequestTopic { name: t() })] }),
        ANY => message!(DescribeTopicPartitionsRequest { topics: [message!(describe_topic_partitions_request::TopicRequest { name: t() })] }),
        ANY => message!(CreateTopicsRequest { topics: [message!(create_topics_request::CreatableTopic { name: name("new") })] }),
        ANY => message!(CreatePartitionsRequest { topics: [message!(create_partitions_request::CreatePartitionsTopic { name: t() })] }),
        ANY => message!(DeleteRecordsRequest { topics: [message!(delete_records_request::DeleteRecordsTopic { name: t(), partitions: [Default::default()] })] }),
        ANY => message!(DescribeProducersRequest { topics: [message!(describe_producers_request::TopicRequest { name: t(), partition_indexes: one(0) })] }),
        5 => message!(DeleteTopicsRequest { topic_names: [t()] }),
        ANY => message!(DescribeConfigsRequest { resources: [message!(describe_configs_request::DescribeConfigsResource { resource_type: 2i8, resource_name: "t" })] }),
        ANY => message!(AlterConfigsRequest { resources: [message!(alter_configs_request::AlterConfigsResource { resource_type: 2i8, resource_name: "t" })] }),
    }
    denied_with! { group,
        3 => message!(FindCoordinatorRequest { key: "g" }),
        ANY => message!(JoinGroupRequest { group_id: g(), session_timeout_ms: 10_000, protocol_type: "consumer", protocols: [Default::default()] }),
        ANY => message!(SyncGroupRequest { group_id: g() }),
        ANY => message!(HeartbeatRequest { group_id: g() }),
        ANY => message!(LeaveGroupRequest { group_id: g() }),
        9 => message!(OffsetCommitRequest { group_id: g(), topics: [message!(offset_commit_request::OffsetCommitRequestTopic { name: t(), partitions: [Default::default()] })] }),
        7 => message!(OffsetFetchRequest { group_id: g(), topics: vec![message!(offset_fetch_request::OffsetFetchRequestTopic { name: t(), partition_indexes: one(0) })] }),
        ANY => message!(OffsetDeleteRequest { group_id: g() }),
        ANY => message!(DescribeGroupsRequest { groups: [g()] }),
        ANY => message!(DeleteGroupsRequest { groups_names: [g()] }),
        ANY => message!(ConsumerGroupHeartbeatRequest { group_id: g() }),
        ANY => message!(ConsumerGroupDescribeRequest { group_ids: [g()] }),
    }
    denied_with! { TransactionalIdAuthorizationFailed,
        ANY => message!(InitProducerIdRequest { transactional_id: TransactionalId("x".into()) }),
        ANY => message!(AddPartitionsToTxnRequest { v3_and_below_topics: [message!(add_partitions_to_txn_request::AddPartitionsToTxnTopic { name: t(), partitions: one(0) })] }),
        ANY => AddOffsetsToTxnRequest::default(),
        ANY => EndTxnRequest::default(),
        ANY => message!(TxnOffsetCommitRequest { topics: [message!(txn_offset_commit_request::TxnOffsetCommitRequestTopic { partitions: [Default::default()] })] }),
        ANY => message!(DescribeTransactionsRequest { transactional_ids: [Default::default()] }),
    }
    denied_with! { cluster,
        ANY => InitProducerIdRequest::default().with_transactional_id(None),
        ANY => message!(IncrementalAlterConfigsRequest { resources: [message!(incremental_alter_configs_request::AlterConfigsResource { resource_type: 4i8 })] }),
        ANY => message!(ElectLeadersRequest { topic_partitions: vec![message!(elect_leaders_request::TopicPartitions { topic: t(), partitions: one(0) })] }),
        ANY => AlterPartitionReassignmentsRequest::default(),
        ANY => ListPartitionReassignmentsRequest::default(),
        ANY => ListConfigResourcesRequest::default(),
        ANY => message!(WriteTxnMarkersRequest { markers: [message!(write_txn_markers_request::WritableTxnMarker { topics: [message!(write_txn_markers_request::WritableTxnMarkerTopic { name: t(), partition_indexes: one(0) })] })] }),
        ANY => DescribeAclsRequest::default(),
        ANY => message!(CreateAclsRequest { creations: [Default::default()] }),
        ANY => message!(DeleteAclsRequest { filters: [Default::default()] }),
        ANY => DescribeClientQuotasRequest::default(),
        ANY => message!(AlterClientQuotasRequest { entries: [Default::default()] }),
        ANY => DescribeUserScramCredentialsRequest::default(),
        ANY => message!(AlterUserScramCredentialsRequest { deletions: [Default::default()] }),
    }
    let find = message!(FindCoordinatorRequest { key: "x", key_type: 1i8 });
    assert!(ann.call(3, find).await.contains("error_code: 53,"));
    let topics = secured.cluster.metadata_at(0).await.unwrap().topics;
    assert!(topics.iter().all(|topic| topic.name != Some(name("__transaction_state"))));
    ann.is_denied(IllegalSaslState, ANY, SaslHandshakeRequest::default()).await;
    ann.is_denied(IllegalSaslState, ANY, SaslAuthenticateRequest::default()).await;
    // Listings are empty. As in Kafka, every user may learn the brokers and their versions.
    assert!(
        ann.call(ANY, DescribeLogDirsRequest::default().with_topics(None))
            .await
            .contains("error_code: 31, results: []")
    );
    assert!(ann.call(ANY, ListGroupsRequest::default()).await.contains("groups: []"));
    assert!(
        ann.call(ANY, MetadataRequest::default().with_topics(None)).await.contains("topics: []")
    );
    assert!(
        ann.call(ANY, ListTransactionsRequest::default()).await.contains("transaction_states: []")
    );
    ann.call(ANY, DescribeClusterRequest::default()).await;
    ann.1.insert(ApiKey::ApiVersions as i16);
    let advertised = ann.0.call(&ApiVersionsRequest::default()).await.unwrap().api_keys;
    assert_eq!(ann.1, advertised.iter().map(|api| api.api_key).collect());
}

#[tokio::test]
async fn a_grant_comes_and_goes_on_an_open_connection_and_certificates_reload() {
    let secured = Secured::start().await;
    let mut ann = secured.connect(&secured.clients).await.unwrap();
    let (principal, host) = ("User:ann".to_owned(), "*".to_owned());
    let (kind, pattern, operation, permission) =
        (Kind::Topic, Pattern::Literal, Operation::All, Permission::Allow);
    let grant = Acl { kind, name: "t".to_owned(), pattern, principal, host, operation, permission };
    // Large enough to be read from the file, which TLS cannot send directly.
    let value = "x".repeat(900_000);
    for (acls, expected) in
        [([grant].into(), Ok(())), (BTreeSet::new(), Err(TopicAuthorizationFailed))]
    {
        secured.operator().set_acls("ann", &acls).await.unwrap();
        let produced =
            ann.call_at(BY_NAME, &produce_request("t", -1, batch(&[&value]))).await.unwrap();
        assert_eq!(checked(produced.responses[0].partition_responses[0].error_code), expected);
        let fetched = ann.call_at(BY_NAME, &fetch_request("t", 0)).await.unwrap();
        assert_eq!(
            values(&fetched.responses[0].partitions[0]),
            Vec::from_iter(expected.ok().map(|()| value.clone()))
        );
    }

    let other = Authority::create("", None, Timestamp::now()).unwrap();
    assert!(secured.connect(&other).await.is_err());
    secured.write("client", &other, &Profile::peer("server", []));
    eventually("the new certificate", async || secured.connect(&other).await).await;
    assert!(secured.connect(&secured.clients).await.is_err());
}

#[tokio::test]
async fn internal_operations_need_a_peer_s_certificate_and_the_internal_port() {
    let Secured { cluster, internal, .. } = &Secured::start().await;
    let (peer, mere_client) = (Profile::peer("a", []), Profile::client("a"));
    assert!(
        Order::Report.send(&dialer(internal, &peer), &cluster.internal_address(0)).await.is_ok()
    );
    for (dialer, address) in [
        (dialer(internal, &mere_client), cluster.internal_address(0)),
        (Dialer::default(), cluster.internal_address(0)),
        (Dialer::default(), cluster.address(0)),
    ] {
        assert!(Order::Report.send(&dialer, &address).await.is_err());
    }
    let as_replica = fetch_request("t", 0).with_replica_id(BrokerId(1));
    assert_eq!(
        checked(cluster.fetch(0, &as_replica).await.unwrap().error_code),
        Err(TopicAuthorizationFailed)
    );
    let refused = Admin::new(vec![cluster.address(0)]).users().await.unwrap_err();
    assert_eq!(klamm::operator::admin::Refusal::behind(&refused), Some(ClusterAuthorizationFailed));
}

#[tokio::test]
async fn a_cluster_s_znodes_are_closed_to_its_neighbours() {
    let Secured { cluster, internal, .. } = &Secured::start().await;
    let Pem { chain, key, authorities } = issue(internal, &Profile::client("neighbour"));
    let tls = TlsOptions::new()
        .with_pem_ca(&authorities)
        .unwrap()
        .with_pem_identity(&chain, &key)
        .unwrap();
    let neighbour =
        Client::connector().with_tls(tls).secure_connect(&cluster.coordinator_address).await;
    for other in [neighbour.unwrap(), Client::connect(&cluster.ports.address(0)).await.unwrap()] {
        for path in ["/klamm", "/klamm/members", "/klamm/log", "/klamm/log/00000000000000000000"] {
            assert_eq!(other.get_data(path).await, Err(Error::NoAuth));
            assert_eq!(other.set_data(path, b"", None).await, Err(Error::NoAuth));
            let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
            assert_eq!(other.create(&format!("{path}/x"), b"", &options).await, Err(Error::NoAuth));
        }
        assert_eq!(other.delete("/klamm/cluster", None).await, Err(Error::NoAuth));
        assert_eq!(other.delete("/klamm", None).await, Err(Error::NotEmpty));
    }
}
