"""What every cluster offers, whoever implements it."""

import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from .processes import PATIENCE, Process, addresses, eventually

BROKERS = range(3)
# Long enough for the survivors to take over before a killed process returns.
RESTART_DELAY = 2


class Cluster:
    """Three brokers, numbered from 0, in processes of our own."""

    def __init__(self, ports: Sequence[int], brokers: Sequence[Process]) -> None:
        self.ports = ports
        self.bootstrap = addresses(ports)
        self.brokers = brokers
        self.coordinators: Sequence[Process] = []
        self.topic_numbers = itertools.count()

    def client_config(self) -> dict[str, str | int | float | bool]:
        """librdkafka's defaults, without a line for every refused connection."""
        return {"bootstrap.servers": self.bootstrap, "log_level": 2}

    def ask(self, call: Callable[[AdminClient], Future[Any]]) -> Any:
        """Each call gets its own client: librdkafka's can abort once a broker has been killed."""
        admin = AdminClient(self.client_config())
        return call(admin).result(PATIENCE)

    def metadata(self) -> Any:
        return AdminClient(self.client_config()).list_topics(timeout=2)

    def servers(self) -> list[Process]:
        return [*self.brokers, *self.coordinators]

    def pids(self) -> list[int]:
        return [server.child.pid for server in self.servers()]

    def crash_brokers(self, ids: Iterable[int]) -> None:
        """Kills them with SIGKILL, and returns once they have been started again."""
        victims = [self.brokers[broker] for broker in ids]
        for victim in victims:
            victim.kill()
        time.sleep(RESTART_DELAY)
        for victim in victims:
            victim.start()

    def crash_everything(self) -> None:
        self.crash_brokers(BROKERS)

    def await_brokers(self, count: int = len(BROKERS)) -> None:
        def all_are_listed() -> bool:
            for broker in self.brokers:
                broker.output()
            with suppress(KafkaException):
                return len(self.metadata().brokers) == count
            return False

        eventually("the brokers to register", all_are_listed)

    def await_in_sync(self, topic: str) -> dict[int, Any]:
        """Waits until the topic exists and every topic's replicas are in sync."""

        def in_sync() -> dict[int, Any] | None:
            with suppress(KafkaException):
                topics = self.metadata().topics
                partitions = [p for it in topics.values() for p in it.partitions.values()]
                if all(p.leader >= 0 and len(p.isrs) == len(p.replicas) for p in partitions):
                    return topics[topic].partitions if topic in topics else None
            return None

        return eventually(f"{topic} to be in sync", in_sync)

    def create_topic(self, partitions: int, config: Mapping[str, str] | None = None) -> str:
        name = f"topic-{next(self.topic_numbers)}"
        topic = NewTopic(name, partitions, len(BROKERS), config=dict(config or {}))
        self.ask(lambda admin: admin.create_topics([topic])[name])
        self.await_in_sync(name)
        return name

    def delete_topic(self, name: str) -> None:
        self.ask(lambda admin: admin.delete_topics([name])[name])

    def watermarks(self, topic: str) -> list[tuple[int, int]]:
        """Where each partition starts and ends. librdkafka gives up if a leader has just moved."""
        partitions = [TopicPartition(topic, n) for n in sorted(self.await_in_sync(topic))]

        def ask() -> list[tuple[int, int]] | None:
            config = self.client_config() | {"group.id": "counter"}
            with closing(Consumer(config)) as consumer, suppress(KafkaException):
                return [consumer.get_watermark_offsets(it, PATIENCE) for it in partitions]
            return None

        return eventually(f"the offsets of {topic}", ask)

    def count_records(self, topic: str) -> int:
        return sum(end for _, end in self.watermarks(topic))

    def controller(self) -> int:
        """Apache Kafka names any broker here."""
        return int(self.ask(lambda admin: admin.describe_cluster()).controller.id)
