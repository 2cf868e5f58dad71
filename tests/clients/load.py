"""An idempotent producer and a consuming group that note everything they are told."""

import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from confluent_kafka import KafkaException, Producer, TopicPartition
from harness.processes import PATIENCE, eventually
from stock import committed, consumer, read_all

PARTITIONS = range(6)
# Enough groups for every broker to coordinate some.
BOOKMARKS = range(9)
# librdkafka's back-off would otherwise grow to 10 s over a run of faults.
EAGER = {"reconnect.backoff.max.ms": 500}


class Load(ExitStack):
    """The nth record sent to a partition has the value n, so it belongs at offset n."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster
        self.topic = cluster.create_topic(len(PARTITIONS))
        self.sent = 0
        self.failures = []
        # For each partition, the offsets and values in the order of their arrival.
        self.acknowledged = defaultdict(list)
        self.consumed = defaultdict(list)
        self.committed = {}
        self.assignments = 0
        self.stop_producing, self.stop_consuming = threading.Event(), threading.Event()
        pool = self.enter_context(ThreadPoolExecutor())
        self.callback(self.stop_producing.set)
        self.callback(self.stop_consuming.set)
        self.producing, self.consuming = pool.submit(self.produce), pool.submit(self.consume)

    def produce(self):
        def delivered(error, message):
            if error:
                self.failures.append(error)
            else:
                self.acknowledged[message.partition()].append(entry(message))

        settings = {"enable.idempotence": True, "acks": "all", "linger.ms": 0} | EAGER
        producer = Producer(self.cluster.client_config() | settings)
        while not self.stop_producing.is_set():
            for partition in PARTITIONS:
                producer.produce(
                    self.topic, f"{self.sent:100}", partition=partition, on_delivery=delivered
                )
            self.sent += 1
            producer.poll(0)
            time.sleep(0.005)
        assert producer.flush(PATIENCE) == 0

    def consume(self):
        def assigned(*_):
            self.assignments += 1

        settings = {"enable.auto.commit": False} | EAGER
        with closing(consumer(self.cluster, self.topic, settings)) as member:
            member.subscribe([self.topic], on_assign=assigned)
            while not self.stop_consuming.is_set():
                for message in member.consume(10_000, timeout=0.1):
                    assert message.error() is None
                    assert message.offset() >= self.committed.get(message.partition(), 0)
                    self.consumed[message.partition()].append(entry(message))
                positions = [
                    TopicPartition(self.topic, p, seen[-1][0] + 1)
                    for p, seen in self.consumed.items()
                ]
                try:
                    done = member.commit(offsets=positions, asynchronous=False) if positions else []
                except KafkaException:
                    continue
                self.committed |= {it.partition: it.offset for it in done if not it.error}

    def await_commits(self, count):
        def caught_up():
            for task in (self.producing, self.consuming):
                if task.done():
                    task.result()
            assert self.failures == []
            return all(self.committed.get(partition, 0) >= count for partition in PARTITIONS)

        eventually(f"the group to commit {count} in every partition", caught_up)

    def await_progress(self):
        """Waits until records sent from now on are acknowledged, read and committed."""
        self.await_commits(self.sent + 50)
        self.cluster.await_in_sync(self.topic)

    def survive(self, fault):
        """The consumer's next commit would hide a lost one, so idle groups hold offsets too."""
        self.await_progress()
        mark = self.sent
        groups = [f"{self.topic}-bookmark-{n}" for n in BOOKMARKS]
        for group in groups:
            with closing(consumer(self.cluster, group)) as client:
                client.commit(offsets=[TopicPartition(self.topic, 0, mark)], asynchronous=False)
        fault()
        self.await_progress()
        assert [committed(self.cluster, group) for group in groups] == [{0: mark}] * len(groups)

    def finish(self):
        self.stop_producing.set()
        self.producing.result()
        self.await_commits(self.sent)
        self.stop_consuming.set()
        self.consuming.result()

        stored = defaultdict(list)
        for message in read_all(self.cluster, self.topic, self.sent * len(PARTITIONS)):
            stored[message.partition()].append(entry(message))
        history = {partition: [(n, n) for n in range(self.sent)] for partition in PARTITIONS}
        assert stored == history
        assert self.acknowledged == history
        assert self.consumed == history
        assert committed(self.cluster, self.topic) == dict.fromkeys(PARTITIONS, self.sent)
        assert self.assignments == 1, "a failover forced a rebalance"


def entry(message):
    return message.offset(), int(message.value())
