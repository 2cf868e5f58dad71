"""Brokers that start, grow, fail and recover."""

import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from brokers import Pair, start, start_pair, write_to_each
from confluent_kafka import KafkaException
from confluent_kafka.cimpl import NewTopic
from drivers import Jvm, Sample, Suite, klamm_bench, seconds_for, usage, warm_jvm
from harness.cluster import BROKERS, Cluster
from harness.processes import HOST, eventually

PARTITIONS = 6
TOPICS, PARTITIONS_EACH = 10, 1000
RECOVERED_BYTES = 5 << 30
SETTLING_SECONDS, IDLE_SECONDS = 5, 5


def await_ports(cluster: Cluster) -> None:
    """A client that finds a port closed backs off, and that would be measured too."""

    def is_open(port: int) -> bool:
        with suppress(OSError), socket.create_connection((HOST, port)):
            return True
        return False

    eventually("the ports to open", lambda: all(map(is_open, cluster.ports)))


def first_write(folder: Path, side: str) -> Sample:
    with TemporaryDirectory(dir=folder) as own, start(side, Path(own)) as cluster:

        def create() -> bool:
            topic = NewTopic("first", 1, len(BROKERS))
            with suppress(KafkaException):
                return cluster.ask(lambda admin: admin.create_topics([topic])["first"]) is None
            return False

        eventually("a topic", create)
        write_to_each(cluster, "first", 1)
        seconds = time.monotonic() - min(server.started for server in cluster.servers())
        time.sleep(2)
        return {"seconds": seconds, "MiB": usage(cluster.pids())[1]}


def many_partitions(pair: Pair, jvm: Jvm, side: str) -> Sample:
    cluster, prefix = pair[side], f"many-{next(pair[side].topic_numbers)}-"
    os.sync()
    seconds = jvm.figure("KafkaWork", "create", cluster.bootstrap, prefix, TOPICS, PARTITIONS_EACH)
    os.sync()
    time.sleep(SETTLING_SECONDS)
    before, _ = usage(cluster.pids())
    time.sleep(IDLE_SECONDS)
    percent = (usage(cluster.pids())[0] - before) / IDLE_SECONDS * 100
    for number in range(TOPICS):
        cluster.delete_topic(f"{prefix}{number}")
    await_rest(cluster)
    return {"seconds": seconds, "idle": percent}


def await_rest(cluster: Cluster) -> None:
    def rests() -> bool:
        before, _ = usage(cluster.pids())
        time.sleep(1)
        return usage(cluster.pids())[0] - before < 0.15

    eventually("the servers to rest", rests)


def pause(pair: Pair, jvm: Jvm, is_controller: bool, kind: signal.Signals, side: str) -> Sample:
    cluster = pair[side]
    with pair.topic(side, PARTITIONS) as topic:
        work = partial(jvm.figure, "KafkaWork")
        controller = cluster.controller()
        if side == "kafka":
            controller = int(work("controller", cluster.bootstrap, topic))
        victim = cluster.brokers[(controller + (not is_controller)) % len(BROKERS)]
        seconds = work("pause", cluster.bootstrap, topic, kind.name[3:], victim.child.pid)
        if kind == signal.SIGKILL:
            victim.kill()
            victim.start()
        else:
            victim.child.send_signal(signal.SIGCONT)
        await_ports(cluster)
        cluster.await_brokers()
        cluster.await_in_sync(topic)
    return {"seconds": seconds}


def recovery(pair: Pair, side: str) -> Sample:
    cluster, written = pair[side], 0
    with pair.topic(side, PARTITIONS) as topic:
        target = ["--bootstrap", f"{HOST}:{cluster.ports[0]}", "--topic", topic]
        shape = ["--record-bytes=1024", "--batch-records=512", "--duration=500ms"]
        while written < RECOVERED_BYTES:
            written += klamm_bench("produce", *target, *shape)[0]["count"] * 1024
        for broker in cluster.brokers:
            broker.kill()

        def recover() -> None:
            for broker in cluster.brokers:
                broker.start()
            await_ports(cluster)
            write_to_each(cluster, topic, PARTITIONS)

        seconds = seconds_for(recover)
        cluster.await_in_sync(topic)
    await_rest(cluster)
    return {"seconds": seconds}


@contextmanager
def starts(folder: Path) -> Iterator[Suite]:
    yield {"start": (["kafka", "klamm"], partial(first_write, folder))}


@contextmanager
def faults(folder: Path) -> Iterator[Suite]:
    with start_pair(folder) as pair, warm_jvm() as jvm:
        sides, strike = ["kafka", "klamm"], partial(pause, pair, jvm)
        yield {
            "10,000 partitions": (sides, partial(many_partitions, pair, jvm)),
            "leader frozen": (sides, partial(strike, False, signal.SIGSTOP)),
            "controller frozen": (sides, partial(strike, True, signal.SIGSTOP)),
            "leader killed": (sides, partial(strike, False, signal.SIGKILL)),
            "controller killed": (sides, partial(strike, True, signal.SIGKILL)),
            "recovery": (["kafka", "klamm cached"], partial(recovery, pair)),
        }
