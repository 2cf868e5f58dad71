"""The stock clients behind one interface, and librdkafka as the judge of what was stored.

Records are KEY:VALUE lines. Consumers start from the earliest offset, and otherwise every setting
that a test does not name is the client's default.
"""

import json
import os
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaException,
    Producer,
    TopicPartition,
)
from harness.processes import ENDS_WITH_US, PATIENCE, QUICK_JVM, eventually, java, run

PROGRAMS = Path(os.environ["CLIENT_PROGRAMS"])


class Program:
    def __init__(self, *command):
        self.command = command

    def produce(self, cluster, topic, lines, *settings):
        run([*self.command, "produce", cluster.bootstrap, topic, *settings], "\n".join(lines))

    def consume(self, cluster, topic, group, count):
        return run([*self.command, "consume", cluster.bootstrap, topic, group, count]).splitlines()


class Kcat:
    def produce(self, cluster, topic, lines, *settings):
        options = [word for setting in settings for word in ("-X", setting)]
        run(["kcat", "-b", cluster.bootstrap, "-P", "-t", topic, "-K:", *options], "\n".join(lines))

    def consume(self, cluster, topic, group, count):
        options = ["-G", group, "-c", count, "-K:", "-X", "auto.offset.reset=earliest"]
        return run(["kcat", "-b", cluster.bootstrap, *options, topic]).splitlines()


class Librdkafka:
    def produce(self, cluster, topic, lines, *settings):
        producer = Producer(cluster.client_config() | dict(it.split("=") for it in settings))
        errors = []
        for line in lines:
            key, value = line.split(":", 1)
            producer.produce(topic, value, key, on_delivery=lambda error, _: errors.append(error))
        producer.flush(PATIENCE)
        assert errors == [None] * len(lines)

    def consume(self, cluster, topic, group, count):
        with closing(consumer(cluster, group)) as member:
            member.subscribe([topic])
            return [as_line(message) for message in take(member, count)]


def java_program(name, *options):
    return ["java", *QUICK_JVM, *options, "-cp", f"{PROGRAMS}:{os.environ['PEER_CLASSPATH']}", name]


@contextmanager
def java_wire():
    """Yields a function that takes a call for Wire.java, and returns its answer."""
    command, pipe = [*ENDS_WITH_US, *java_program("Wire")], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def send(call):
            print(json.dumps(call), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield send


CLIENTS = {
    "franz-go": Program(PROGRAMS / "franz"),
    "java": Program(*java_program("Client")),
    "kcat": Kcat(),
    "librdkafka": Librdkafka(),
    "sarama": Program(PROGRAMS / "sarama"),
}


def tool(cluster, name, *args):
    """One of Apache Kafka's command-line tools."""
    return run(
        java(f"org.apache.kafka.tools.{name}", "--bootstrap-server", cluster.bootstrap, *args)
    )


def sample(numbers):
    """Lines that compress well, over 20 keys."""
    return [f"key-{n % 20}:{n} " + "grüße " * 30 + "end" for n in numbers]


def as_line(message):
    return f"{message.key().decode()}:{message.value().decode()}"


def by_key(lines):
    """Order is only promised within a key."""
    return sorted(lines, key=lambda line: line.split(":")[0])


def consumer(cluster, group, settings=None):
    base = {"group.id": group, "auto.offset.reset": "earliest"}
    return Consumer(cluster.client_config() | base | (settings or {}))


def take(member, count):
    messages = []

    def enough():
        messages.extend(member.consume(count - len(messages), timeout=0.1))
        assert not any(message.error() for message in messages), [m.error() for m in messages]
        return len(messages) == count

    eventually(f"{count} records", enough)
    return messages


def read_all(cluster, topic, count):
    """The topic's records, of which there must be exactly `count`."""
    numbers = cluster.await_in_sync(topic)
    partitions = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in numbers]
    settings = {"enable.auto.commit": False, "check.crcs": True}
    with closing(consumer(cluster, "judge", settings)) as judge:
        judge.assign(partitions)
        messages = take(judge, count)
    assert cluster.count_records(topic) == count
    return messages


def committed(cluster, group):
    """The group's offsets, by partition.

    librdkafka's admin call for this crashes if the group's coordinator has just moved.
    """
    with closing(consumer(cluster, group, {"isolation.level": "read_uncommitted"})) as asker:
        topics = asker.list_topics(timeout=PATIENCE).topics.values()
        wanted = [TopicPartition(it.topic, number) for it in topics for number in it.partitions]

        def ask():
            with suppress(KafkaException):
                return asker.committed(wanted, PATIENCE)

        return {it.partition: it.offset for it in eventually("offsets", ask) if it.offset >= 0}


def describe_group(cluster, group):
    return cluster.ask(lambda admin: admin.describe_consumer_groups([group])[group])


def round_trip(cluster, client, between=lambda: None):
    """A group reads what was written, and after a pause only what is new."""
    topic = cluster.create_topic(partitions=3)
    first, second = sample(range(300)), sample(range(300, 500))
    client.produce(cluster, topic, first)
    assert by_key(client.consume(cluster, topic, topic, len(first))) == by_key(first)
    assert sum(committed(cluster, topic).values()) == len(first)
    between()
    client.produce(cluster, topic, second)
    assert by_key(client.consume(cluster, topic, topic, len(second))) == by_key(second)
    assert sum(committed(cluster, topic).values()) == len(first + second)
