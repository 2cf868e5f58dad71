"""Nodes that fall silent. This runs last, since it disturbs every namespace."""

import pytest

from .kcat import Client
from .kube import COORD, EVENTS, EXAMPLE, ROOT, eventually, run
from .load import IMPATIENT, Load

# A request to a silent broker would be waited for a minute.
SETTINGS = [
    "socket.timeout.ms=4000",
    "request.timeout.ms=3000",
    "topic.metadata.refresh.interval.ms=1000",
    "linger.ms=100",
]


@pytest.mark.lab_only
def test_writes_go_on_while_a_node_is_cut_off_or_powered_off(fresh):
    def assert_in_sync():
        partitions = [it for topic in client.partitions().values() for it in topic]
        assert all(len(it["isrs"]) == len(it["replicas"]) for it in partitions)

    fresh.kubectl("apply", "-f", str(EXAMPLE))
    client = Client(fresh, "client")
    fresh.await_ready(COORD, EVENTS)
    # Spreading is only preferred, and a node with two of a kind cannot be done without.
    pods = fresh.items("pods")
    nodes = [pod["spec"]["nodeName"] for pod in pods]
    names = [pod["metadata"]["name"].rstrip("012") for pod in pods]
    one_of_each = ["coord-coordinator-", "events-broker-"]
    node = next(
        it
        for it in nodes
        if [n for n, at in zip(names, nodes, strict=True) if at == it] == one_of_each
    )

    options = [*IMPATIENT, *(word for setting in SETTINGS for word in ("-X", setting))]
    # librdkafka counts a failed batch as done just before it queues it again. If the partition has
    # a new leader by then, a later batch can overtake it, and the right refusal of that is fatal.
    with Load(client, factors=[3], options=options, lockstep=True) as load:
        for fault, cure in [("cut", "heal"), ("power-off", "power-on")]:
            run(str(ROOT / "scripts/kube-lab"), fault, node[-1])
            try:
                load.await_progress()
            finally:
                run(str(ROOT / "scripts/kube-lab"), cure, node[-1])
            load.await_progress()
            eventually(assert_in_sync)
            fresh.await_ready(COORD, EVENTS)
