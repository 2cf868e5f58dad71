"""Apache Kafka's own command-line tools."""

import json
import re
from ctypes import c_int32
from functools import reduce

import pytest
from harness.processes import eventually
from stock import CLIENTS, committed, sample, tool

OFFSETS = "__consumer_offsets"


def java_hash(text):
    return abs(c_int32(reduce(lambda total, letter: total * 31 + ord(letter), text, 0)).value)


def test_kafka_topics(cluster):
    def topics(*args):
        return tool(cluster, "TopicCommand", "--topic", "by.tool", *args)

    create = ["--create", "--partitions", 2, "--replication-factor", 3]
    topics(*create, "--config", "retention.ms=3600000")
    with pytest.raises(RuntimeError, match="already exists"):
        topics(*create)
    topics("--alter", "--partitions", 4)
    eventually("the new partitions", lambda: len(cluster.await_in_sync("by.tool")) == 4)
    described = topics("--describe")
    assert re.search(r"PartitionCount: 4\s+ReplicationFactor: 3\s.*retention.ms=3600000", described)
    assert len(re.findall(r"Leader: \d\s+Replicas: \d,\d,\d\s+Isr: \d,\d,\d", described)) == 4
    assert topics("--list").split() == ["by.tool"]
    topics("--delete")
    eventually("the topic to go", lambda: not topics("--list").split())


def test_kafka_configs(cluster):
    def configs(*args):
        return tool(cluster, "ConfigCommand", *args)

    topic = ["--topic", cluster.create_topic(1, {"retention.bytes": "5000000"})]
    configs(
        *topic,
        "--alter",
        "--add-config",
        "max.message.bytes=2000",
        "--delete-config",
        "retention.bytes",
    )
    described = configs(*topic, "--describe", "--all")
    assert "DYNAMIC_TOPIC_CONFIG:max.message.bytes=2000" in described
    assert "retention.bytes=-1" in described
    with pytest.raises(RuntimeError, match="too large"):
        CLIENTS["kcat"].produce(cluster, topic[1], ["key:" + "x" * 3000])
    with pytest.raises(RuntimeError, match="InvalidConfigurationException"):
        configs(*topic, "--alter", "--add-config", "retention.ms=soon")

    # klamm dev soon undoes it, since its manifest has no such setting.
    change = ["--alter", "--add-config", "log.retention.ms=86400000"]
    assert "Completed updating default config" in configs("--broker-defaults", *change)


def test_kafka_reassign_partitions_and_kafka_leader_election(cluster, tmp_path):
    topic, plan = cluster.create_topic(partitions=1), tmp_path / "plan.json"
    CLIENTS["librdkafka"].produce(cluster, topic, sample(range(10)))
    replicas = cluster.await_in_sync(topic)[0].replicas[:0:-1]
    plan.write_text(
        json.dumps({"partitions": [{"topic": topic, "partition": 0, "replicas": replicas}]})
    )

    def reassign(action):
        command = "reassign.ReassignPartitionsCommand"
        return tool(cluster, command, "--reassignment-json-file", plan, action)

    assert "Successfully started" in reassign("--execute")
    eventually("the move", lambda: "is completed" in reassign("--verify"))
    election = ["--election-type", "preferred", "--topic", topic, "--partition", 0]
    assert re.search(
        "Successfully|already elected", tool(cluster, "LeaderElectionCommand", *election)
    )
    partition = cluster.await_in_sync(topic)[0]
    assert (partition.leader, partition.replicas) == (replicas[0], replicas)
    assert cluster.count_records(topic) == 10


def test_kafka_consumer_groups(cluster):
    topic = cluster.create_topic(partitions=1)

    def groups(*args):
        return tool(cluster, "consumer.group.ConsumerGroupCommand", *args)

    CLIENTS["librdkafka"].produce(cluster, topic, sample(range(10)))
    CLIENTS["librdkafka"].consume(cluster, topic, "by-tool", 10)
    assert re.search(r"by-tool\s+Empty", groups("--list", "--state", "empty"))
    groups("--group", "by-tool", "--topic", topic, "--reset-offsets", "--shift-by", -4, "--execute")
    assert re.search(
        rf"by-tool\s+{topic}\s+0\s+6\s+10\s+4\s", groups("--group", "by-tool", "--describe")
    )

    watermarks = cluster.watermarks(OFFSETS)
    home = java_hash("by-tool") % len(watermarks)
    first, end = watermarks[home]

    def stored(formatter):
        """What Kafka's formatter makes of the group's records in the offsets topic."""
        options = ["--topic", OFFSETS, "--partition", home]
        options += ["--offset", first, "--max-messages", end - first]
        formatter = f"org.apache.kafka.tools.consumer.{formatter}"
        output = tool(cluster, "consumer.ConsoleConsumer", *options, "--formatter", formatter)
        records = json.loads("[" + re.sub(r"}\s*{", "},{", output) + "]")
        return [it["value"]["data"] for it in records if it["key"]["data"]["group"] == "by-tool"]

    assert stored("OffsetsMessageFormatter")[-1]["offset"] == 6
    *_, stable, empty = stored("GroupMetadataMessageFormatter")
    assert (stable["protocol"], stable["members"][0]["clientId"]) == ("range", "rdkafka")
    assert empty["members"] == []

    assert "Successful" in groups("--group", "by-tool", "--topic", topic, "--delete-offsets")
    assert committed(cluster, "by-tool") == {}
    assert "was successful" in groups("--group", "by-tool", "--delete")


def test_kafka_delete_records_get_offsets_and_log_dirs(cluster, tmp_path):
    topic, lines = cluster.create_topic(partitions=1), sample(range(10))
    CLIENTS["librdkafka"].produce(cluster, topic, lines)
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"partitions": [{"topic": topic, "partition": 0, "offset": 7}]}))
    assert "low_watermark: 7" in tool(cluster, "DeleteRecordsCommand", "--offset-json-file", plan)
    earliest = tool(cluster, "GetOffsetShell", "--topic", topic, "--time", "earliest")
    assert earliest.split() == [f"{topic}:0:7"]
    assert CLIENTS["librdkafka"].consume(cluster, topic, topic, 3) == lines[7:]
    assert tool(cluster, "LogDirsCommand", "--describe", "--topic-list", topic).count(topic) == 3
