"""Random faults, under clients whose whole history is checked."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from harness.cluster import Cluster
from harness.processes import eventually
from nodes import BOOTSTRAP, COORDINATOR_HOSTS, ENSEMBLE, SUBNET, start_nodes
from registers import Registers, check_linearizable
from streams import Numbered, Transactional

# Logs and journals take about this long to reach their bounds.
WARM_UP_SECONDS = 400
CAPS = {"memory MiB": 300, "descriptors": 300, "disk MiB": 200}
SLACK = {"memory MiB": 8, "descriptors": 16, "disk MiB": 24}


class Nemesis:
    def __init__(self, seed, brokers, coordinators):
        self.chance, self.nodes = random.Random(seed), brokers + coordinators
        self.brokers, self.coordinators = brokers, coordinators
        # These are never killed, so that a leak would show.
        self.witnesses = [brokers[0], coordinators[0]]
        self.deck, self.dealt = [], Counter()

    def others(self, *nodes):
        return [node for node in self.nodes if node not in nodes]

    def kill(self):
        victims = self.chance.sample(self.others(*self.witnesses), self.chance.randint(1, 4))
        return [node.killed() for node in victims]

    def freeze(self):
        return [node.frozen() for node in self.chance.sample(self.nodes, 2)]

    def isolate(self):
        """Clients still reach both sides."""
        inside = [self.chance.choice(self.brokers), self.chance.choice(self.coordinators)]
        sides = [(inside, self.others(*inside)), (self.others(*inside), inside)]
        return [node.unheard_by([it.host for it in far]) for near, far in sides for node in near]

    def cut_one_way(self):
        def cut(node):
            hosts = [f"{SUBNET}.1", *(other.host for other in self.others(node))]
            return node.unheard_by(self.chance.sample(hosts, 3))

        return [cut(node) for node in self.chance.sample(self.nodes, 2)]

    def fill_disks(self):
        return [node.full() for node in self.chance.sample(self.nodes, self.chance.randint(1, 6))]

    @contextmanager
    def strike(self):
        if not self.deck:
            kinds = [self.kill, self.freeze, self.isolate, self.cut_one_way, self.fill_disks]
            self.deck = self.chance.sample(kinds, len(kinds))
        fault = self.deck.pop()
        self.dealt[fault.__name__] += 1
        print(time.strftime("%X"), fault.__name__)
        with ExitStack() as stack:
            for effect in fault():
                stack.enter_context(effect)
            yield


def assert_flat(name, samples):
    """The second half of the run may need little more than the first."""
    halves = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    for measure, slack in SLACK.items():
        first, second = (max(sample[measure] for sample in half) for half in halves)
        print(f"{name}: at most {first}, then {second} {measure}")
        assert second <= first * 1.1 + slack


def test_nothing_is_lost_repeated_or_reordered(tmp_path, pytestconfig):
    seconds = pytestconfig.getoption("seconds")
    stop_writing, stop_reading = threading.Event(), threading.Event()

    def is_well(condition):
        for task in filter(lambda task: task.done(), writers + readers):
            task.result()
        for node in nemesis.nodes:
            node.process.output()
        return condition

    def await_progress():
        goals, operations = [stream.sent + 1 for stream in streams], len(registers.history)
        for stream, goal in zip(streams, goals, strict=True):
            eventually(stream.topic, lambda it=stream, goal=goal: is_well(it.progress() >= goal))
        eventually(
            "a znode",
            lambda: is_well(any(op["outcome"] == "ok" for op in registers.history[operations:])),
        )

    with ExitStack() as stack:
        nemesis = Nemesis(pytestconfig.getoption("seed"), *start_nodes(stack, tmp_path))
        cluster = Cluster([], [node.process for node in nemesis.brokers])
        cluster.bootstrap = BOOTSTRAP
        cluster.await_brokers()
        cached = {"write.caching": "true"}
        streams = [Numbered(cluster, {}), Numbered(cluster, cached), Transactional(cluster)]
        registers = Registers(ENSEMBLE, seconds)
        pool = stack.enter_context(ThreadPoolExecutor(16))
        stack.callback(stop_reading.set)
        stack.callback(stop_writing.set)
        pinned = [f"{host}:2181" for host in COORDINATOR_HOSTS]
        writers = [pool.submit(stream.write, stop_writing) for stream in streams]
        writers += [
            pool.submit(registers.use, it, stop_writing) for it in [*pinned, ENSEMBLE, ENSEMBLE]
        ]
        readers = [pool.submit(stream.read, stop_reading) for stream in streams]

        began, samples = time.monotonic(), []
        await_progress()
        while time.monotonic() < began + seconds or nemesis.deck:
            with nemesis.strike():
                time.sleep(nemesis.chance.uniform(0.5, 7))
            await_progress()
            samples.append((time.monotonic() - began, [it.usage() for it in nemesis.witnesses]))

        stop_writing.set()
        eventually("the writers", lambda: is_well(all(task.done() for task in writers)))
        eventually("the readers", lambda: is_well(all(stream.is_read() for stream in streams)))
        cluster.await_in_sync(streams[0].topic)
    print(dict(nemesis.dealt), *(stream.audit() for stream in streams), sep="\n")
    print(check_linearizable(registers.history))
    for n, node in enumerate(nemesis.witnesses):
        assert all(usage[n][name] < most for _, usage in samples for name, most in CAPS.items())
        if seconds >= 2 * WARM_UP_SECONDS:
            assert_flat(node.name, [usage[n] for at, usage in samples if at > WARM_UP_SECONDS])


def test_the_checker_refuses_a_stale_read():
    done = {"path": "/r", "outcome": "ok", "requires": -1}
    write = done | {"kind": "write", "value": 7, "version": 1, "start": 1, "end": 2}
    read = done | {"kind": "read", "value": 0, "version": 0, "end": 4}
    check_linearizable([write, read | {"start": 0}])
    with pytest.raises(RuntimeError, match="Illegal"):
        check_linearizable([write, read | {"start": 3}])
