"""Three brokers of each kind, and what a side adds to its topics."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from confluent_kafka import KafkaError, Producer
from harness.apache import apache_kafka
from harness.cluster import Cluster
from harness.klamm import brokers_on, client_side, klamm_ensemble
from harness.processes import PATIENCE

SIDES: dict[str, dict[str, str]] = {
    "kafka": {},
    "kafka flushing": {"flush.messages": "1"},
    "klamm cached": {"write.caching": "true"},
    "klamm": {},
}
SHARED = {
    "group.initial.rebalance.delay.ms": "0",
    # A deleted topic's files would otherwise go during a later run.
    "log.segment.delete.delay.ms": "0",
}


@contextmanager
def klamm(folder: Path, tls: Path | None) -> Iterator[Cluster]:
    settings = [f"--set={name}={value}" for name, value in SHARED.items()]
    with (
        klamm_ensemble(folder) as ensemble,
        brokers_on(folder, ensemble.hosts, *settings, tls=tls) as inside,
    ):
        cluster = client_side(inside)
        cluster.coordinators = ensemble.members
        yield cluster


def start(side: str, folder: Path, tls: Path | None = None) -> AbstractContextManager[Cluster]:
    return apache_kafka(folder, SHARED, tls) if side.startswith("kafka") else klamm(folder, tls)


class Pair:
    """Each idles during the other's runs, so that Kafka's JVMs stay warm."""

    def __init__(self, clusters: Mapping[str, Cluster]) -> None:
        self.clusters = clusters

    def __getitem__(self, side: str) -> Cluster:
        return self.clusters[side.split()[0]]

    @contextmanager
    def topic(self, side: str, partitions: int) -> Iterator[str]:
        topic = self[side].create_topic(partitions, SIDES[side])
        write_to_each(self[side], topic, partitions)
        yield topic
        self[side].delete_topic(topic)


@contextmanager
def start_pair(folder: Path, tls: Path | None = None) -> Iterator[Pair]:
    with start("kafka", folder, tls) as theirs, start("klamm", folder, tls) as ours:
        yield Pair({"kafka": theirs, "klamm": ours})


def write_to_each(cluster: Cluster, topic: str, partitions: int) -> None:
    """Once a record in each partition is acknowledged, every follower is fetching."""
    eager = {"retry.backoff.ms": 10, "retry.backoff.max.ms": 50, "linger.ms": 0}
    producer = Producer(cluster.client_config() | eager)
    errors: list[KafkaError | None] = []
    for partition in range(partitions):
        producer.produce(
            topic, b"first", partition=partition, on_delivery=lambda error, _: errors.append(error)
        )
    producer.flush(PATIENCE)
    if errors != [None] * partitions:
        raise RuntimeError(f"{topic} takes no writes: {set(map(str, errors))}")
