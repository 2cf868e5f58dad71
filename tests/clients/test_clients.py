"""Each stock client, writing and reading."""

import time
from contextlib import closing
from itertools import accumulate

import pytest
from batches import CODECS, send_again, stored_batches
from confluent_kafka import OFFSET_END, Producer, TopicPartition
from harness.processes import PATIENCE, run
from stock import CLIENTS, as_line, by_key, consumer, read_all, round_trip, sample

each_client = pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)


def write_and_read(cluster, client, setting):
    topic, lines = cluster.create_topic(partitions=1), sample(range(200))
    client.produce(cluster, topic, lines, setting)
    assert by_key(map(as_line, read_all(cluster, topic, len(lines)))) == by_key(lines)
    return topic


@each_client
def test_a_group_resumes_from_its_committed_offsets(cluster, client):
    round_trip(cluster, client)


@each_client
@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_acks(cluster, client, acks):
    write_and_read(cluster, client, f"acks={acks}")


@each_client
@pytest.mark.parametrize("codec", CODECS[1:])
def test_batches_are_stored_compressed(cluster, client, codec):
    topic = write_and_read(cluster, client, f"compression.type={codec}")
    assert {batch.codec for batch in stored_batches(cluster, topic)} == {codec}


@each_client
def test_an_idempotent_producer_s_retry_is_stored_once(cluster, client):
    topic = write_and_read(cluster, client, "enable.idempotence=true")
    batches = stored_batches(cluster, topic)
    assert {batch.producer_id for batch in batches} == {batches[0].producer_id} != {-1}
    sequences = [0, *accumulate(batch.count for batch in batches[:-1])]
    assert [batch.base_sequence for batch in batches] == sequences

    assert send_again(cluster, topic, batches[-1]) == (0, batches[-1].base_offset)
    assert stored_batches(cluster, topic) == batches


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_offsets_by_time(cluster, codec):
    topic, start = cluster.create_topic(partitions=1), int(time.time() - 60) * 1000
    producer = Producer(cluster.client_config() | {"compression.type": codec, "linger.ms": 1000})
    for batch in [(10, 20, 30), (50, 40, 60)]:
        for moment in batch:
            producer.produce(topic, f"{moment} " * 50, timestamp=start + moment)
        assert producer.flush(PATIENCE) == 0
    read_all(cluster, topic, 6)

    expected = {0: 0, 10: 0, 11: 1, 30: 2, 40: 3, 51: 5, 61: OFFSET_END}
    with closing(consumer(cluster, topic)) as reader:
        for moment, offset in expected.items():
            [found] = reader.offsets_for_times([TopicPartition(topic, 0, start + moment)], PATIENCE)
            assert (found.error, found.offset) == (None, offset), moment
    options = ["-C", "-t", topic, "-o", f"s@{start + 25}", "-e", "-f", "%o "]
    assert run(["kcat", "-b", cluster.bootstrap, *options]).split() == ["2", "3", "4", "5"]
