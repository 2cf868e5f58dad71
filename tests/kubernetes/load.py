"""Producers and a consumer group that never pause, and whose whole history is then checked."""

import re
import threading
import uuid
from contextlib import ExitStack
from itertools import filterfalse

from .kcat import KEYS, PRODUCE, assert_history, record
from .kube import PATIENCE, eventually, topic

# Without -E, kcat quits once each of its connections has dropped, even one after another. The
# back-off would otherwise grow to 10 s over a run of restarts.
PERSIST = ["-E", "-X", "reconnect.backoff.max.ms=500"]
# A connection to a pod that vanished would hang for 30 s.
IMPATIENT = ["-X", "socket.connection.setup.timeout.ms=2000"]
ROUTINE = re.compile("Message delivered|Reached end of topic").search


class Load(ExitStack):
    """One topic for each replication factor, written with idempotence and acks=all.

    With `lockstep`, each round of records waits until the one before it has been read.
    """

    def __init__(self, client, factors=(3, 1), options=(), lockstep=False):
        super().__init__()
        self.options, self.lockstep = options, lockstep
        self.client, self.namespace, self.sent = client, client.namespace, 0
        self.name = f"load-{uuid.uuid4().hex[:6]}"
        self.topics = {factor: f"{self.name}-{factor}" for factor in factors}
        self.resources = [f"topic/{name}" for name in self.topics.values()]
        self.stopping = threading.Event()
        self.feeder = threading.Thread(target=self.feed)

    def __enter__(self):
        spec = {"partitions": 6, "deletionPolicy": "Delete"}
        self.namespace.apply(
            *(topic(it, replicationFactor=n, **spec) for n, it in self.topics.items())
        )
        self.callback(self.namespace.kubectl, "delete", *self.resources)
        self.namespace.await_ready(*self.resources)
        names = self.topics.values()
        self.producers = [self.start(*PRODUCE, "-vv", "-t", name) for name in names]
        reading = ["-u", "-f", "%t %k:%s\\n", "-X", "auto.offset.reset=earliest"]
        self.consumer = self.start(*reading, "-G", self.name, *names)
        self.feeder.start()
        self.callback(self.feeder.join)
        self.callback(self.stopping.set)
        self.push(lambda failure, *_: None if failure else self.check())
        self.await_progress()
        return self

    def start(self, *arguments):
        running = self.client.start(*PERSIST, *self.options, *arguments)
        self.callback(running.stop)
        return running

    def feed(self):
        while not self.stopping.wait(0.1):
            if self.lockstep and len(self.consumer.printed) < self.sent * len(self.topics):
                continue
            for producer in self.producers:
                producer.process.stdin.writelines(map(record, range(self.sent, self.sent + KEYS)))
                # kcat reads 1 KiB at a time, and skips empty lines.
                producer.process.stdin.write("\n" * 1024 * self.lockstep)
                producer.process.stdin.flush()
            self.sent += KEYS
        for producer in self.producers:
            producer.process.stdin.close()

    def complaints(self):
        said = [it.said for it in [*self.producers, self.consumer]]
        return "".join(line for lines in said for line in list(filterfalse(ROUTINE, lines))[-20:])

    def await_consumed(self, count):
        def reached():
            if self.consumer.process.poll() is not None:
                raise ChildProcessError(self.complaints())
            assert all(len(self.consumed(it)) >= count for it in self.topics.values()), (
                self.complaints()
            )

        eventually(reached)

    def consumed(self, name):
        return [line.split()[1] for line in self.consumer.printed if line.startswith(f"{name} ")]

    def await_progress(self):
        self.await_consumed(self.sent + KEYS)

    def check(self):
        self.await_progress()
        self.stopping.set()
        self.feeder.join()
        for producer in self.producers:
            assert producer.process.wait(PATIENCE) == 0, self.complaints()
            producer.stop()
            delivered = sum("Message delivered" in line for line in producer.said)
            assert delivered == self.sent, self.complaints()
        self.await_consumed(self.sent)
        for name in self.topics.values():
            assert_history(self.client.read(name), self.sent)
            try:
                assert_history(self.consumed(name), self.sent)
            except AssertionError as failure:
                failure.add_note(f"The log of {name} is right.\n{self.complaints()}")
                raise
