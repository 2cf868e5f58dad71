"""Requests, valid and invalid, for each API. Each scenario runs at every version of its API.

`it.ask` sends at that version, and its responses are compared. `it.prepare` sets the scene.
"""

import time

SCENARIOS = {}
TIME = int(time.time()) * 1000
NO_SUCH_ID = "AAAAAAAAAAAAAAAAAAAAew"
TOPIC, BROKER = 2, 4
RESOURCE_NOT_FOUND = 91
SUBSCRIPTION = "0000" + "00000000" + "ffffffff"


def scenario(*apis):
    def register(play):
        SCENARIOS.update(dict.fromkeys(apis, play))
        return play

    return register


def named(name, topic_id, **fields):
    """A topic, under every name that some API has for its name."""
    return {"name": name, "topic": name, "topic_id": topic_id} | fields


def with_unknown(it, **fields):
    return [named(it.topic, it.topic_id, **fields), named("absent", NO_SUCH_ID, **fields)]


def produce(it, values=("x",), acks=-1, index=0, transactional_id=None, **batch):
    data = [{"index": index, "records": {"values": values, "time": TIME} | batch}]
    topics = [named(it.topic, it.topic_id, partition_data=data)]
    return {
        "acks": acks,
        "timeout_ms": 9000,
        "topic_data": topics,
        "transactional_id": transactional_id,
    }


def init(it, timeout=60_000, **more):
    fresh = {"producer_id": -1, "producer_epoch": -1}
    return {"transactional_id": it.key, "transaction_timeout_ms": timeout} | fresh | more


def producer(it):
    it.coordinate(1)
    answer = it.prepare("INIT_PRODUCER_ID", 5, init(it))
    return {"transactional_id": it.key} | {k: answer[k] for k in ("producer_id", "producer_epoch")}


def stale(identity):
    return identity | {"producer_epoch": identity["producer_epoch"] + 5}


def open_transaction(it):
    identity = producer(it)
    it.prepare("PRODUCE", 12, produce(it, transactional=True, sequence=0, **identity), it.leader)
    return identity


@scenario("PRODUCE")
def producing(it):
    it.create_topic()
    identity = producer(it)
    it.port = it.leader
    idempotent = {"producer_id": 4242, "producer_epoch": 1}
    for request in [
        produce(it, ["a", "b"]),
        produce(it, acks=1),
        produce(it, acks=2),
        produce(it, index=7),
        produce(it, time=TIME * 2),
        produce(it, sequence=0, **idempotent),
        produce(it, sequence=0, **idempotent),
        produce(it, sequence=5, **idempotent),
        produce(it, sequence=1, **idempotent | {"producer_epoch": 0}),
        produce(it, transactional=True, sequence=0, **stale(identity)),
        produce(it, transactional=True, sequence=0, **identity),
    ]:
        it.ask(request, ignoring=["log_append_time_ms", "log_start_offset"])
    it.ask(produce(it))
    it.topic, it.topic_id = "absent", NO_SUCH_ID
    it.ask(produce(it))


def transactional_history(it):
    """A plain record, an aborted one, its marker, and one in an open transaction."""
    it.create_topic()
    it.prepare("PRODUCE", 12, produce(it), it.leader)
    identity = open_transaction(it)
    ended = it.prepare("END_TXN", 5, identity)
    identity["producer_epoch"] = ended["producer_epoch"]
    it.prepare("PRODUCE", 12, produce(it, transactional=True, sequence=0, **identity), it.leader)
    it.port = it.leader


@scenario("FETCH")
def fetching(it):
    it.once(transactional_history)
    for isolation, offset, epoch in [(0, 0, -1), (1, 0, -1), (1, 3, -1), (0, 99, -1), (0, 0, 9)]:
        wanted = {"fetch_offset": offset, "current_leader_epoch": epoch, "last_fetched_epoch": -1}
        partitions = [wanted | {"partition": n, "partition_max_bytes": 9999} for n in (0, 7)]
        request = {"replica_id": -1, "max_bytes": 9999, "session_epoch": -1}
        topics = with_unknown(it, partitions=partitions)
        answer = it.ask(request | {"isolation_level": isolation, "topics": topics})
        # Kafka may name a topic twice, and an error may have null or nothing.
        answer["responses"] = [
            partition
            | {"topic": topic.get("topic"), "records": partition["records"] or {}}
            | ({"aborted_transactions": []} if partition["error_code"] else {})
            for topic in answer["responses"]
            for partition in topic["partitions"]
        ]
    request |= {"topics": [named(it.topic, it.topic_id, partitions=partitions[:1])]}
    partitions[0] |= {"current_leader_epoch": -1, "fetch_offset": 4}
    session = it.ask(request | {"session_epoch": 0}).get("session_id", 0)
    for epoch in [1, 1, 2, -1, 3]:
        it.ask(request | {"session_id": session, "session_epoch": epoch, "topics": []})


@scenario("LIST_OFFSETS")
def listing_offsets(it):
    it.once(transactional_history)
    for isolation, moment in [
        (0, -1),
        (1, -1),
        (0, -2),
        (0, TIME),
        (0, TIME * 2),
        (0, -4),
        (0, -5),
    ]:
        wanted = {"timestamp": moment, "current_leader_epoch": -1}
        topics = with_unknown(it, partitions=[wanted | {"partition_index": n} for n in (0, 7)])
        it.ask(
            {"replica_id": -1, "isolation_level": isolation, "topics": topics, "timeout_ms": 9000}
        )


@scenario("OFFSET_FOR_LEADER_EPOCH")
def finding_epochs(it):
    it.once(transactional_history)
    for current, asked in [(-1, 0), (-1, 5), (5, 0)]:
        partitions = [{"current_leader_epoch": current, "leader_epoch": asked}]
        it.ask({"replica_id": -1, "topics": with_unknown(it, partitions=partitions)})


@scenario("DESCRIBE_PRODUCERS")
def describing_producers(it):
    it.once(transactional_history)
    it.ask({"topics": with_unknown(it, partition_indexes=[0, 7])})


@scenario("DELETE_RECORDS")
def deleting_records(it):
    it.create_topic()
    it.prepare("PRODUCE", 12, produce(it, ["a", "b", "c"]))
    for offset in [1, 0, 9, -7, -1]:
        it.ask({"timeout_ms": 9000, "topics": with_unknown(it, partitions=[{"offset": offset}])})


@scenario("METADATA", "DESCRIBE_TOPIC_PARTITIONS")
def describing_topics(it):
    it.create_topic()
    for name in [it.topic, "absent"]:
        if it.api != "METADATA" or it.version >= 4 or name == it.topic:
            it.ask({"topics": [{"name": name}], "response_partition_limit": 100})


@scenario("DESCRIBE_CLUSTER")
def describing_the_cluster(it):
    for kind in [1, 2, 3]:
        it.ask({"endpoint_type": kind})


@scenario("FIND_COORDINATOR")
def finding_coordinators(it):
    for kind in [0, 1]:
        it.coordinate(kind)
        it.ask({"key": it.key, "coordinator_keys": [it.key], "key_type": kind})


@scenario("CREATE_TOPICS")
def creating_topics(it):
    for name, more in [
        (it.key, {}),
        (it.key, {}),
        ("no spaces", {}),
        ("bad", {"num_partitions": 0}),
        ("bad", {"replication_factor": 9}),
        ("bad", {"replication_factor": 0}),
        ("bad", {"configs": [{"name": "retention.ms", "value": "soon"}]}),
        ("bad", {"configs": [{"name": "no.such", "value": "1"}]}),
        ("bad", {"assignments": [{"broker_ids": [0]}]}),
        (
            "bad",
            {
                "assignments": [{"broker_ids": [0, 0]}],
                "num_partitions": -1,
                "replication_factor": -1,
            },
        ),
    ]:
        topic = {"name": name, "num_partitions": 1, "replication_factor": 1} | more
        it.ask({"topics": [topic], "timeout_ms": 9000}, ignoring=["configs"])


@scenario("CREATE_PARTITIONS")
def growing_topics(it):
    it.create_topic()
    for count, assignments in [(2, None), (2, None), (1, None), (4, [{"broker_ids": [0]}])]:
        topics = with_unknown(it, count=count, assignments=assignments)
        it.ask({"topics": topics, "timeout_ms": 9000})


@scenario("DELETE_TOPICS")
def deleting_topics(it):
    it.create_topic()
    for topic in [{"name": it.topic}, {"name": "absent"}, {"topic_id": NO_SUCH_ID}]:
        it.ask(
            {"topic_names": [topic.get("name", "absent")], "topics": [topic], "timeout_ms": 9000}
        )


@scenario("DESCRIBE_CONFIGS")
def describing_settings(it):
    it.create_topic({"retention.ms": "5000000"})
    keys = ["retention.ms", "cleanup.policy", "min.cleanable.dirty.ratio", "segment.bytes"]
    for name in [it.topic, "absent"]:
        it.ask(
            {
                "resources": [
                    {"resource_type": TOPIC, "resource_name": name, "configuration_keys": keys}
                ]
            }
        )


@scenario("ALTER_CONFIGS", "INCREMENTAL_ALTER_CONFIGS")
def changing_settings(it):
    it.create_topic()
    for topic, name, operation, value in [
        (it.topic, "retention.ms", 0, "5000"),
        (it.topic, "retention.ms", 0, "soon"),
        (it.topic, "retention.ms", 2, "5"),
        (it.topic, "cleanup.policy", 2, "compact"),
        (it.topic, "cleanup.policy", 0, "shred"),
        (it.topic, "no.such", 0, "1"),
        ("absent", "retention.ms", 0, "5000"),
    ]:
        configs = [{"name": name, "config_operation": operation, "value": value}]
        it.ask(
            {"resources": [{"resource_type": TOPIC, "resource_name": topic, "configs": configs}]}
        )


@scenario("LIST_CONFIG_RESOURCES")
def listing_resources(it):
    it.ask({"resource_types": [BROKER]})


@scenario("DESCRIBE_LOG_DIRS")
def describing_folders(it):
    it.create_topic()
    it.prepare("PRODUCE", 12, produce(it))
    it.ask({"topics": with_unknown(it, partitions=[0])})


@scenario("ELECT_LEADERS")
def electing(it):
    it.create_topic()
    for kind in [0, 1]:
        topics = with_unknown(it, partitions=[0, 7])
        it.ask({"election_type": kind, "topic_partitions": topics, "timeout_ms": 9000})


@scenario("ALTER_PARTITION_REASSIGNMENTS")
def reassigning(it):
    it.create_topic()
    for replicas in [[0], None, [9], [0, 0], []]:
        topics = with_unknown(it, partitions=[{"replicas": replicas}])
        it.ask({"topics": topics, "timeout_ms": 9000, "allow_replication_factor_change": True})


@scenario("LIST_PARTITION_REASSIGNMENTS")
def listing_reassignments(it):
    it.create_topic()
    it.ask({"topics": with_unknown(it, partition_indexes=[0]), "timeout_ms": 9000})


@scenario("INIT_PRODUCER_ID")
def initializing(it):
    it.ask(init(it, transactional_id=None))
    identity = producer(it)
    for request in [
        init(it, **identity),
        init(it, **identity),
        init(it, **stale(identity)),
        init(it),
        init(it, timeout=0),
        init(it, timeout=10**9),
        init(it, transactional_id=""),
        init(it, producer_epoch=3),
    ]:
        it.ask(request)


@scenario("ADD_PARTITIONS_TO_TXN", "ADD_OFFSETS_TO_TXN")
def enlisting(it):
    it.create_topic()
    identity, topics = producer(it), with_unknown(it, partitions=[0])
    other = identity | {"producer_id": 424242}
    for who, count in [(identity, 1), (identity, 2), (stale(identity), 1), (other, 1)]:
        old_names = {f"v3_and_below_{k}": v for k, v in (who | {"topics": topics[:count]}).items()}
        it.ask(who | old_names | {"group_id": it.key})


@scenario("END_TXN")
def ending(it):
    it.create_topic()
    identity = producer(it)
    it.ask(identity | {"committed": True})
    it.ask(identity | {"committed": False})
    identity = producer(it)
    topics = [named(it.topic, it.topic_id, partitions=[0])]
    old_names = {f"v3_and_below_{k}": v for k, v in (identity | {"topics": topics}).items()}
    it.prepare("ADD_PARTITIONS_TO_TXN", 3, old_names)
    for who, committed in [
        (stale(identity), True),
        (identity, True),
        (identity, True),
        (identity, False),
    ]:
        it.ask(who | {"committed": committed})


@scenario("DESCRIBE_TRANSACTIONS", "LIST_TRANSACTIONS")
def inspecting_transactions(it):
    it.create_topic()
    identity = open_transaction(it)
    request = {"transactional_ids": [it.key], "duration_filter": -1}
    request |= {"producer_id_filters": [identity["producer_id"]]}
    for more in [{}, {"state_filters": ["Empty", "Lost"]}, {"transactional_id_pattern": "("}]:
        it.ask(request | more)


@scenario("WRITE_TXN_MARKERS")
def aborting_by_hand(it):
    it.create_topic()
    identity = open_transaction(it)
    it.port = it.leader
    marker = identity | {"topics": with_unknown(it, partition_indexes=[0]), "coordinator_epoch": -1}
    it.ask({"markers": [marker]})


def offsets(it, **more):
    partitions = [
        {"partition_index": n, "committed_offset": 5, "committed_leader_epoch": -1} for n in (0, 7)
    ]
    topics = with_unknown(it, partitions=[partition | more for partition in partitions])
    nobody = {"generation_id": -1, "generation_id_or_member_epoch": -1, "retention_time_ms": -1}
    return {"group_id": it.key, "topics": topics} | nobody


@scenario("TXN_OFFSET_COMMIT")
def committing_in_transactions(it):
    it.create_topic()
    identity = producer(it)
    coordinator, request = it.port, offsets(it)
    it.coordinate(0)
    it.ask(request | stale(identity))
    it.ask(request | identity)
    it.prepare("ADD_OFFSETS_TO_TXN", 3, identity | {"group_id": it.key}, coordinator)
    it.ask(request | identity)
    it.ask(
        request
        | identity
        | {"member_id": "who", "generation_id": 1, "generation_id_or_member_epoch": 1}
    )
    asked = {"group_id": it.key, "topics": with_unknown(it, partition_indexes=[0])[:1]}
    it.ask(asked | {"require_stable": True}, api="OFFSET_FETCH", version=7)


@scenario("OFFSET_COMMIT")
def committing(it):
    it.create_topic()
    it.coordinate(0)
    it.ask(offsets(it) | {"generation_id_or_member_epoch": 1})
    it.ask(offsets(it))
    it.ask(offsets(it, committed_metadata="x" * 5000))
    it.ask(offsets(it) | {"generation_id_or_member_epoch": 1, "member_id": "who"})


@scenario("OFFSET_FETCH", "OFFSET_DELETE", "DELETE_GROUPS")
def using_offsets(it):
    it.create_topic()
    it.coordinate(0)
    topics = with_unknown(it, partition_indexes=[0, 7], partitions=[{}, {"partition_index": 7}])
    group = {"group_id": it.key, "topics": topics, "member_epoch": -1}
    request = group | {"groups": [group], "groups_names": [it.key]}
    it.ask(request)
    it.prepare("OFFSET_COMMIT", 8, offsets(it, committed_metadata="note"))
    it.ask(request)


def join(it, **more):
    timeouts = {"session_timeout_ms": 30_000, "rebalance_timeout_ms": 30_000}
    protocols = [{"name": "range", "metadata": SUBSCRIPTION}]
    return (
        {"group_id": it.key, "protocol_type": "consumer", "protocols": protocols} | timeouts | more
    )


@scenario("JOIN_GROUP")
def joining(it):
    it.coordinate(0)
    for more in [
        {"group_id": ""},
        {"session_timeout_ms": 1},
        {"member_id": "who"},
        {"protocols": []},
    ]:
        it.ask(join(it, **more))
    it.ask(join(it, member_id=it.ask(join(it))["member_id"]))
    it.ask(join(it, protocol_type="other"))


@scenario("SYNC_GROUP", "HEARTBEAT", "LEAVE_GROUP", "DESCRIBE_GROUPS")
def belonging(it):
    def request(member, generation):
        member = {"member_id": member, "assignment": "0102"}
        lists = {"members": [member], "assignments": [member], "groups": [it.key]}
        protocol = {"protocol_type": "consumer", "protocol_name": "range"}
        return member | lists | protocol | {"group_id": it.key, "generation_id": generation}

    it.coordinate(0)
    it.ask(request("who", 1))
    member = it.prepare("JOIN_GROUP", 3, join(it))["member_id"]
    it.prepare("SYNC_GROUP", 3, request(member, 1))
    for who, generation in [("who", 1), (member, 1), (member, 7)]:
        it.ask(request(who, generation))


@scenario("LIST_GROUPS")
def listing_groups(it):
    it.coordinate(0)
    member = it.prepare("JOIN_GROUP", 3, join(it))["member_id"]
    it.prepare("SYNC_GROUP", 3, {"group_id": it.key, "member_id": member, "generation_id": 1})
    for more in [{}, {"states_filter": ["empty"]}, {"types_filter": ["consumer"]}]:
        groups = it.ask(more)["groups"]
        groups[:] = [group for group in groups if group["group_id"] == it.key]


@scenario("CONSUMER_GROUP_HEARTBEAT", "CONSUMER_GROUP_DESCRIBE")
def consuming(it):
    it.create_topic()
    it.coordinate(0)
    beat = {
        "group_id": it.key,
        "group_ids": [it.key],
        "member_id": "one",
        "rebalance_timeout_ms": -1,
    }
    joins = beat | {"rebalance_timeout_ms": 30_000, "topic_partitions": []}
    joins |= {"subscribed_topic_names": [it.topic]}
    for request in [beat, beat | {"member_epoch": 3}, joins | {"server_assignor": "none"}]:
        it.ask(request)
    if it.api == "CONSUMER_GROUP_DESCRIBE":
        it.prepare("CONSUMER_GROUP_HEARTBEAT", 1, joins)
    epoch = it.ask(joins).get("member_epoch", 0)
    for more in [{"member_id": "who"}, {"member_epoch": 99}, {}, {"member_epoch": -1}]:
        it.ask(beat | {"member_epoch": epoch} | more)


@scenario("SASL_HANDSHAKE", "SASL_AUTHENTICATE")
def logging_in_unasked(it):
    it.ask({"mechanism": "SCRAM-SHA-256"})


@scenario("CREATE_ACLS", "DESCRIBE_ACLS", "DELETE_ACLS")
def granting(it):
    def request(**changes):
        acl = {"resource_type": TOPIC, "resource_name": it.key, "principal": "User:ann"}
        acl |= {"resource_pattern_type": 3, "pattern_type": 3, "host": "*"}
        acl |= {"operation": 3, "permission_type": 3} | changes
        acl |= {f"{name}_filter": value for name, value in acl.items()}
        return acl | {"creations": [acl], "filters": [acl]}

    it.go_inside()
    it.prepare("CREATE_ACLS", 3, request())
    it.until("DESCRIBE_ACLS", 3, request(), "resources")
    for changes in [{"operation": 4}, {"principal": "ann"}, {"resource_name": ""}, {}]:
        it.ask(request(**changes))


@scenario("ALTER_CLIENT_QUOTAS", "DESCRIBE_CLIENT_QUOTAS")
def rationing(it):
    def request(kind="user", key="producer_byte_rate", value=5000):
        entity = [{"entity_type": kind, "entity_name": it.key, "match": it.key}]
        entries = [{"entity": entity, "ops": [{"key": key, "value": value}]}]
        return {"entries": entries, "components": entity}

    it.go_inside()
    it.prepare("ALTER_CLIENT_QUOTAS", 1, request())
    it.until("DESCRIBE_CLIENT_QUOTAS", 1, request(), "entries")
    for changes in [{}, {"kind": "client-id"}, {"key": "no_such"}, {"value": -1}]:
        it.ask(request(**changes))


@scenario("ALTER_USER_SCRAM_CREDENTIALS", "DESCRIBE_USER_SCRAM_CREDENTIALS")
def enrolling(it):
    def request(**changes):
        user = {"name": it.key, "mechanism": 1, "iterations": 4096} | changes
        user |= {"salt": "01" * 16, "salted_password": "02" * 32}
        return {"upsertions": [user], "users": [user]}

    it.go_inside()
    it.prepare("ALTER_USER_SCRAM_CREDENTIALS", 0, request())
    it.send("DESCRIBE_USER_SCRAM_CREDENTIALS", 0, request(), None, {RESOURCE_NOT_FOUND})
    for changes in [{}, {"iterations": 1}, {"iterations": 10**6}, {"mechanism": 9}]:
        it.ask(request(**changes))
    it.ask({"deletions": [{"name": "absent", "mechanism": 1}], "users": [{"name": "absent"}]})
