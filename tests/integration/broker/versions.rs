//! Every advertised version must work, since some clients never ask.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use klamm::wire::kafka::client::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::cluster::Cluster;
use crate::support::records::*;

/// Checks each response at each version that the broker lists.
async fn sweep<R: Request>(
    connection: &mut Connection,
    request: impl Fn(i16) -> R,
    check: impl Fn(i16, R::Response),
) {
    for version in R::VERSIONS.min..=connection.version_of::<R>().unwrap() {
        let response = connection.call_at(version, &request(version)).await;
        check(version, response.unwrap_or_else(|error| panic!("version {version}: {error:#}")));
    }
}

#[tokio::test]
async fn the_data_path_works_at_every_version() {
    let cluster = Cluster::start(2, &[]).await;
    cluster.create_topic("t", &[0, 1], &[]).await;
    let id = cluster.metadata_at(0).await.unwrap().topics[0].topic_id;
    let produce = |version: i16| {
        let mut request = produce_request("t", -1, batch(&[&version.to_string()]));
        request.topic_data[0].topic_id = id;
        request
    };
    let fetch = |_| {
        let mut request = fetch_request("t", 0);
        request.topics[0].topic_id = id;
        request
    };
    let leader = &mut cluster.connect(0).await.unwrap();
    sweep(leader, produce, |version, response| {
        assert_eq!(
            response.responses[0].partition_responses[0].base_offset,
            i64::from(version) - 3
        );
    })
    .await;
    sweep(leader, fetch, |_, response| {
        assert!(
            values(&response.responses[0].partitions[0])
                .into_iter()
                .eq((3..=13).map(|n| n.to_string()))
        );
    })
    .await;
    let list = |_| {
        let partition = list_offsets_request::ListOffsetsPartition::default().with_timestamp(-1);
        let topic = list_offsets_request::ListOffsetsTopic::default()
            .with_name(name("t"))
            .with_partitions(vec![partition]);
        ListOffsetsRequest::default().with_topics(vec![topic])
    };
    sweep(leader, list, |_, response| assert_eq!(response.topics[0].partitions[0].offset, 11))
        .await;
    let epoch_end = |_| {
        let topic =
            offset_for_leader_epoch_request::OffsetForLeaderTopic::default().with_topic(name("t"));
        OffsetForLeaderEpochRequest::default()
            .with_topics(vec![topic.with_partitions(vec![Default::default()])])
    };
    sweep(leader, epoch_end, |_, response| {
        assert_eq!(response.topics[0].partitions[0].end_offset, 11)
    })
    .await;
    let init = |_| InitProducerIdRequest::default().with_transactional_id(None);
    sweep(leader, init, |version, response| assert_eq!(response.producer_id.0, i64::from(version)))
        .await;

    let follower = &mut cluster.connect(1).await.unwrap();
    sweep(follower, produce, |version, response| {
        let answer = &response.responses[0].partition_responses[0];
        assert_eq!(checked(answer.error_code), Err(ResponseError::NotLeaderOrFollower));
        assert_eq!(
            (answer.current_leader.leader_id.0 == 0, response.node_endpoints.len() == 1),
            (version >= 10, version >= 10)
        );
    })
    .await;
    sweep(follower, fetch, |version, response| {
        let answer = &response.responses[0].partitions[0];
        assert_eq!(checked(answer.error_code), Err(ResponseError::NotLeaderOrFollower));
        assert_eq!(
            (answer.current_leader.leader_id.0 == 0, response.node_endpoints.len() == 1),
            (version >= 16, version >= 16)
        );
    })
    .await;
}

#[tokio::test]
async fn the_admin_calls_work_at_every_version() {
    let cluster = Cluster::start(1, &[]).await;
    let admin = &mut cluster.any().await;
    let create = |version: i16| {
        let topic = create_topics_request::CreatableTopic::default()
            .with_name(name(&format!("t{version}")));
        CreateTopicsRequest::default()
            .with_topics(vec![topic.with_num_partitions(1).with_replication_factor(1)])
    };
    sweep(admin, create, |_, response| assert_eq!(response.topics[0].error_code, 0)).await;
    let grow = |version: i16| {
        let topic =
            create_partitions_request::CreatePartitionsTopic::default().with_name(name("t2"));
        CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_count(i32::from(version) + 2).with_assignments(None)])
    };
    sweep(admin, grow, |_, response| assert_eq!(response.results[0].error_code, 0)).await;
    let all = |version| MetadataRequest::default().with_topics((version == 0).then(Vec::new));
    sweep(admin, all, |_, response| assert_eq!(response.topics[0].partitions.len(), 5)).await;
    let paged = |_| DescribeTopicPartitionsRequest::default().with_response_partition_limit(5);
    sweep(admin, paged, |_, response| {
        assert_eq!(
            (response.topics.len(), response.next_cursor.unwrap().topic_name),
            (1, name("t3"))
        );
    })
    .await;
    sweep(
        admin,
        |_| DescribeClusterRequest::default(),
        |_, response| assert_eq!(response.brokers.len(), 1),
    )
    .await;
    let dirs = |_| DescribeLogDirsRequest::default().with_topics(None);
    sweep(admin, dirs, |_, response| assert_eq!(response.results[0].topics.len(), 6)).await;
    let alter = |_| {
        let resource = alter_configs_request::AlterConfigsResource::default().with_resource_type(2);
        AlterConfigsRequest::default()
            .with_resources(vec![resource.with_resource_name("t2".into())])
    };
    sweep(admin, alter, |_, response| assert_eq!(response.responses[0].error_code, 0)).await;
    let increment = |_| {
        let resource = incremental_alter_configs_request::AlterConfigsResource::default();
        IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource.with_resource_type(4)])
    };
    sweep(admin, increment, |_, response| assert_eq!(response.responses[0].error_code, 0)).await;
    let describe = |_| {
        let resource =
            describe_configs_request::DescribeConfigsResource::default().with_resource_type(4);
        DescribeConfigsRequest::default()
            .with_resources(vec![resource.with_resource_name("0".into())])
    };
    sweep(admin, describe, |_, response| assert!(response.results[0].configs.len() > 20)).await;
    let elect = |_| {
        let topic = elect_leaders_request::TopicPartitions::default()
            .with_topic(name("t2"))
            .with_partitions(vec![0]);
        ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]))
    };
    sweep(admin, elect, |_, response| {
        let code = response.replica_election_results[0].partition_result[0].error_code;
        assert_eq!(checked(code), Err(ResponseError::ElectionNotNeeded));
    })
    .await;
    let reassign = |_| {
        let partition = alter_partition_reassignments_request::ReassignablePartition::default()
            .with_replicas(Some(vec![BrokerId(0)]));
        let topic = alter_partition_reassignments_request::ReassignableTopic::default()
            .with_name(name("t2"));
        AlterPartitionReassignmentsRequest::default()
            .with_topics(vec![topic.with_partitions(vec![partition])])
    };
    sweep(admin, reassign, |_, response| {
        assert_eq!(response.responses[0].partitions[0].error_code, 0)
    })
    .await;
    let delete = |version: i16| {
        let topic = name(&format!("t{}", version + 1));
        match version {
            ..6 => DeleteTopicsRequest::default().with_topic_names(vec![topic]),
            _ => DeleteTopicsRequest::default().with_topics(vec![
                delete_topics_request::DeleteTopicState::default().with_name(Some(topic)),
            ]),
        }
    };
    sweep(admin, delete, |_, response| assert_eq!(response.responses[0].error_code, 0)).await;
    let find = |version| match version {
        ..4 => FindCoordinatorRequest::default().with_key("g".into()),
        _ => FindCoordinatorRequest::default().with_coordinator_keys(vec!["g".into()]),
    };
    sweep(admin, find, |_, response| {
        let port = response.coordinators.first().map_or(response.port, |found| found.port);
        assert_eq!(format!("127.0.0.1:{port}"), cluster.address(0));
    })
    .await;
}

#[tokio::test]
async fn api_versions_from_the_future_gets_our_range_in_version_0() {
    let cluster = Cluster::start(1, &[]).await;
    let mut stream = tokio::net::TcpStream::connect(cluster.address(0)).await.unwrap();
    stream.write_all(&[0, 0, 0, 8, 0, 18, 0, 99, 0, 0, 0, 7]).await.unwrap();
    let mut frame = vec![0; stream.read_u32().await.unwrap() as usize];
    stream.read_exact(&mut frame).await.unwrap();
    let response: ApiVersionsResponse =
        kafka_protocol::protocol::Decodable::decode(&mut &frame[4..], 0).unwrap();
    assert_eq!(checked(response.error_code), Err(ResponseError::UnsupportedVersion));
    let range = |api: ApiKey| {
        response
            .api_keys
            .iter()
            .find(|key| key.api_key == api as i16)
            .map(|key| (key.min_version, key.max_version))
    };
    assert_eq!((range(ApiKey::ApiVersions), range(ApiKey::Produce)), (Some((0, 4)), Some((0, 13))));
}
