"""Made-up and oversized requests, at a broker whose memory is capped."""

import resource
import subprocess
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicCollection
from confluent_kafka.cimpl import NewTopic
from harness.klamm import brokers_on, klamm_ensemble
from harness.processes import PATIENCE
from stock import CLIENTS, consumer, describe_group, java_program, round_trip, sample, take

pytestmark = pytest.mark.klamm_only

# It spares the machine if the test fails.
ADDRESS_SPACE = 8 << 30
# For each byte of a request, beside what an idle broker takes.
MEMORY_FACTOR, IDLE_BYTES = 150, 120 << 20


@pytest.fixture
def target(tmp_path):
    """Through the internal ports, which serve every API."""
    with klamm_ensemble(tmp_path) as ensemble, brokers_on(tmp_path, ensemble.hosts) as cluster:
        for pid in cluster.pids():
            resource.prlimit(pid, resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
        cluster.ask(lambda admin: admin.create_topics([NewTopic("t", 60, 3)])["t"])
        cluster.await_in_sync("t")
        CLIENTS["librdkafka"].produce(cluster, "t", sample(range(500)))
        with closing(consumer(cluster, "t")) as member:
            member.subscribe(["t"])
            take(member, 500)
            member.commit(asynchronous=False)
            Producer(cluster.client_config() | {"transactional.id": "t"}).init_transactions(
                PATIENCE
            )
            yield cluster
        assert not any("cannot encode" in broker.output() for broker in cluster.brokers)


def fuzz(cluster, broker, *words):
    topic = cluster.ask(lambda admin: admin.describe_topics(TopicCollection(["t"]))["t"])
    topic_id = str(topic.topic_id).replace("+", "-").replace("/", "_")
    command = [*java_program("Fuzz"), *map(str, [cluster.ports[broker], topic_id, *words])]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def group_s_broker(cluster):
    return describe_group(cluster, "t").coordinator.id


def test_no_request_stops_a_broker(target, pytestconfig):
    fuzz(target, group_s_broker(target), "random", 1, 3000 * pytestconfig.getoption("effort"))
    round_trip(target, CLIENTS["librdkafka"])


def test_no_array_makes_a_request_cost_more_than_its_size_allows(target, pytestconfig):
    size, broker = min(pytestconfig.getoption("effort") << 16, 4 << 20), group_s_broker(target)
    lines = fuzz(target, broker, "flood", target.pids()[broker], size).splitlines()
    print(*lines, sep="\n")
    assert len(lines) > 60
    limit = (IDLE_BYTES + MEMORY_FACTOR * size) >> 10
    assert [line for line in lines if int(line.split()[2]) > limit] == []
