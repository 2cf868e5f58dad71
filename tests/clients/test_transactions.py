"""Transactions and compaction, as stock clients see them."""

import re
from contextlib import closing

import pytest
from batches import CODECS, stored_batches
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from harness.processes import PATIENCE, Process, eventually
from stock import CLIENTS, as_line, committed, consumer, java_program, take, tool


def transactional(cluster, name, settings=None):
    producer = Producer(cluster.client_config() | {"transactional.id": name} | (settings or {}))
    producer.init_transactions(PATIENCE)
    return producer


def begin(producer, topic, *lines):
    producer.begin_transaction()
    for line in lines:
        key, value = line.split(":")
        producer.produce(topic, value, key)
    assert producer.flush(PATIENCE) == 0


def test_only_committed_records_and_offsets_show_and_a_new_producer_fences(cluster):
    topic = cluster.create_topic(partitions=1)
    first = transactional(cluster, topic)
    with closing(consumer(cluster, topic, {"enable.auto.commit": False})) as reader:
        reader.subscribe([topic])
        begin(first, topic, "a:aborted")
        first.abort_transaction(PATIENCE)
        begin(first, topic, "b:committed")
        first.commit_transaction(PATIENCE)
        assert list(map(as_line, take(reader, 1))) == ["b:committed"]

        def offer(producer, offset):
            offsets = [TopicPartition(topic, 0, offset)]
            producer.send_offsets_to_transaction(
                offsets, reader.consumer_group_metadata(), PATIENCE
            )

        begin(first, topic, "c:fenced")
        offer(first, 99)
        listed = tool(cluster, "TransactionsCommand", "describe", "--transactional-id", topic)
        assert "Ongoing" in listed and f"{topic}-0" in listed
        second = transactional(cluster, topic)
        with pytest.raises(KafkaException) as refusal:
            first.commit_transaction(PATIENCE)
        assert refusal.value.args[0].code() == KafkaError._FENCED
        assert committed(cluster, topic) == {}

        begin(second, topic, "d:committed")
        offer(second, 3)
        second.commit_transaction(PATIENCE)
        assert list(map(as_line, take(reader, 1))) == ["d:committed"]
        eventually("the offset", lambda: committed(cluster, topic) == {0: 3})
    assert re.search(rf"{topic}\s.*CompleteCommit", tool(cluster, "TransactionsCommand", "list"))


def test_a_zombie_is_fenced_and_a_dead_producer_s_offsets_time_out(cluster):
    topic = cluster.create_topic(partitions=1)
    offsets = [TopicPartition(topic, 0, 1)]
    CLIENTS["librdkafka"].produce(cluster, topic, ["a:first"])
    with closing(consumer(cluster, topic, {"enable.auto.commit": False})) as member:
        member.subscribe([topic])
        take(member, 1)
        membership = member.consumer_group_metadata()
        dead = transactional(cluster, topic, {"transaction.timeout.ms": 2000})
        dead.begin_transaction()
        dead.send_offsets_to_transaction(offsets, membership, PATIENCE)
    assert CLIENTS["librdkafka"].consume(cluster, topic, topic, 1) == ["a:first"]
    zombie = transactional(cluster, f"{topic}-zombie")
    zombie.begin_transaction()
    with pytest.raises(KafkaException, match=r"UNKNOWN_MEMBER_ID|ILLEGAL_GENERATION"):
        zombie.send_offsets_to_transaction(offsets, membership, PATIENCE)


def test_kafka_transactions_aborts_by_hand(cluster):
    topic = cluster.create_topic(partitions=1)
    stuck = transactional(cluster, topic, {"transaction.timeout.ms": 900_000})
    begin(stuck, topic, "a:stuck")
    CLIENTS["librdkafka"].produce(cluster, topic, ["b:plain"])
    where = ["--topic", topic, "--partition", 0]
    tool(cluster, "TransactionsCommand", "abort", *where, "--start-offset", 0)
    assert CLIENTS["librdkafka"].consume(cluster, topic, topic, 1) == ["b:plain"]


@pytest.fixture(scope="module")
def compacted(cluster):
    """Each codec's batch loses a record, and long stretches lose all."""
    settings = {"cleanup.policy": "compact", "max.compaction.lag.ms": "1000"}
    topic = cluster.create_topic(1, settings | {"delete.retention.ms": "0"})
    for codec in CODECS:
        lines = [f"{key}:{codec * 50}" for key in (codec, "shared", "deleted")]
        CLIENTS["librdkafka"].produce(cluster, topic, lines, f"compression.type={codec}")
    producer = transactional(cluster, topic)
    for number in range(20):
        begin(producer, topic, f"shared:{number}")
        (producer.abort_transaction if number % 2 else producer.commit_transaction)(PATIENCE)
    producer.begin_transaction()
    producer.produce(topic, None, "deleted")
    producer.commit_transaction(PATIENCE)
    lines = [f"{codec}:{codec * 50}" for codec in CODECS] + ["shared:18"]

    def only_the_last_marker_remains():
        return sum(batch.count for batch in stored_batches(cluster, topic)) == len(lines) + 1

    eventually("compaction", only_the_last_marker_remains)
    return topic, lines


@pytest.mark.klamm_only
@pytest.mark.parametrize("name", CLIENTS)
def test_each_client_reads_a_compacted_log(cluster, compacted, name):
    topic, lines = compacted
    assert CLIENTS[name].consume(cluster, topic, f"{topic}-{name}", len(lines)) == lines


def test_kafka_streams_counts_exactly_while_it_and_brokers_are_killed(cluster, tmp_path):
    source, sink = cluster.create_topic(partitions=3), cluster.create_topic(partitions=3)
    command = [*java_program("Counter"), cluster.bootstrap, source, sink, tmp_path]
    app, counts, sent = Process(tmp_path / "counter.log", command), {}, 0

    def restart_app():
        app.kill()
        app.start()

    def has_counted(total):
        app.output()
        for message in reader.consume(10_000, timeout=0.1):
            assert message.error() is None
            counts[message.key()] = counts.get(message.key(), 0) + 1
            assert int(message.value()) == counts[message.key()]
        return sum(counts.values()) >= total

    faults = [lambda: cluster.crash_brokers([0]), restart_app, cluster.crash_everything]
    with closing(consumer(cluster, sink)) as reader:
        reader.assign([TopicPartition(sink, number) for number in range(3)])
        try:
            for fault in faults:
                lines = [f"{n}:word-{n % 10}" for n in range(30_000)]
                CLIENTS["librdkafka"].produce(cluster, source, lines, "enable.idempotence=true")
                eventually("a commit", lambda sent=sent: has_counted(sent + 1))
                sent += len(lines)
                fault()
            eventually("every count", lambda: has_counted(sent))
        finally:
            app.kill()
    assert list(counts.values()) == [sent // 10] * 10
    cluster.await_in_sync(sink)
