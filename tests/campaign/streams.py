"""Kafka clients that check what they read against what they were told."""

import random
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from harness.processes import PATIENCE

PARTITIONS = range(3)
# So that the logs stop growing.
RETENTION = {"segment.bytes": 1 << 20, "retention.bytes": 2 << 20, "file.delete.delay.ms": 1000}
# Without these, a connection to a silent broker would be trusted for a minute.
IMPATIENT = {
    "reconnect.backoff.max.ms": 500,
    "socket.timeout.ms": 4000,
    "socket.connection.setup.timeout.ms": 2000,
    "topic.metadata.refresh.interval.ms": 2000,
    "log_level": 0,
}


class Stream:
    def __init__(self, cluster, settings):
        self.config = cluster.client_config() | IMPATIENT
        self.topic = cluster.create_topic(len(PARTITIONS), RETENTION | settings)
        self.sent = 0

    def read(self, stop):
        settings = {"group.id": self.topic, "auto.offset.reset": "error"}
        with closing(Consumer(self.config | settings)) as consumer:
            consumer.assign([TopicPartition(self.topic, it, OFFSET_BEGINNING) for it in PARTITIONS])
            while not stop.is_set():
                for message in consumer.consume(1000, timeout=0.1):
                    assert message.error() is None, message.error()
                    self.check(message.partition(), message.offset(), int(message.value()))


class Numbered(Stream):
    """The nth record for a partition has the value n, so it belongs at offset n."""

    def __init__(self, cluster, settings):
        super().__init__(cluster, settings)
        self.acknowledged, self.consumed = [0 for _ in PARTITIONS], [0 for _ in PARTITIONS]

    def write(self, stop):
        def delivered(error, message):
            assert error is None, error
            expected = self.acknowledged[message.partition()]
            assert int(message.value()) == expected and message.offset() in (expected, None)
            self.acknowledged[message.partition()] += 1

        settings = {"enable.idempotence": True, "message.timeout.ms": 0, "request.timeout.ms": 3000}
        producer = Producer(self.config | settings)
        while not stop.wait(0.02):
            for partition in PARTITIONS:
                value = f"{self.sent:200}"
                producer.produce(self.topic, value, partition=partition, on_delivery=delivered)
            self.sent += 1
            producer.poll(0)
        assert producer.flush(PATIENCE) == 0

    def check(self, partition, offset, value):
        assert offset == value == self.consumed[partition]
        self.consumed[partition] += 1

    def progress(self):
        return min(self.acknowledged + self.consumed)

    def is_read(self):
        return self.progress() == self.sent

    def audit(self):
        return f"{sum(self.consumed)} records"


class Transactional(Stream):
    """Each transaction writes its number to every partition."""

    def __init__(self, cluster):
        super().__init__(cluster, {})
        self.committed, self.aborted, self.seen = set(), set(), [[] for _ in PARTITIONS]

    def write(self, stop):
        while True:
            settings = {"transactional.id": self.topic, "transaction.timeout.ms": 10_000}
            producer = Producer(self.config | settings)
            try:
                producer.init_transactions(10)
                while True:
                    is_last = stop.wait(0.02)
                    self.transact(producer, commits=is_last or random.random() < 0.8)
                    if is_last:
                        return
            except KafkaException:
                continue  # The next producer settles what this one left open.

    def transact(self, producer, commits):
        self.sent += 1
        producer.begin_transaction()
        for partition in PARTITIONS:
            producer.produce(self.topic, f"{self.sent:1000}", partition=partition)
        if commits:
            producer.commit_transaction(10)
            self.committed.add(self.sent)
        else:
            self.aborted.add(self.sent)
            producer.flush(10)
            producer.abort_transaction(10)

    def check(self, partition, _, value):
        assert value not in self.aborted and self.seen[partition][-1:] < [value]
        self.seen[partition].append(value)

    def progress(self):
        return min(seen[-1] if seen else 0 for seen in self.seen)

    def is_read(self):
        return self.progress() == self.sent

    def audit(self):
        found = [set(seen) for seen in self.seen]
        partial = {
            number: ([number in it for it in found], number in self.committed)
            for number in set.union(*found) - set.intersection(*found)
        }
        assert not partial, f"seen in each partition, and known to be committed: {partial}"
        assert self.committed <= set(self.seen[0])
        unknown = self.sent - len(self.committed) - len(self.aborted)
        return f"{len(self.committed)} commits, {len(self.aborted)} aborts, {unknown} in doubt"
