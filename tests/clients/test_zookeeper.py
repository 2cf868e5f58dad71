"""Klamm's brokers on Apache ZooKeeper, and a ZooKeeper client on Klamm's coordinator."""

import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness.klamm import klamm_on_zookeeper
from harness.processes import Process, addresses, eventually
from harness.sessions import zookeeper_session
from stock import CLIENTS, round_trip

pytestmark = pytest.mark.klamm_only


def test_brokers_run_on_apache_zookeeper(tmp_path):
    with klamm_on_zookeeper(tmp_path) as cluster:

        def replace_the_controller():
            controller = cluster.controller()
            cluster.crash_brokers([controller])
            cluster.await_brokers()
            eventually("another controller", lambda: cluster.controller() != controller)
            cluster.await_in_sync("__consumer_offsets")

        round_trip(cluster, CLIENTS["java"], between=replace_the_controller)


def test_kazoo_elects_the_next_in_line_when_a_session_ends(cluster, tmp_path):
    with ExitStack() as stack:
        observer = stack.enter_context(zookeeper_session(addresses(cluster.coordinator_ports)))
        election = observer.Election("/election")

        contenders = {}
        for name, port in zip("abc", cluster.coordinator_ports, strict=True):
            command = [
                sys.executable,
                Path(__file__).parents[2] / "examples/leader_election.py",
                addresses([port]),
                name,
            ]
            contenders[name] = Process(tmp_path / f"{name}.log", command)
            stack.callback(contenders[name].kill)
            eventually(f"{name} to stand", lambda: election.contenders() == list(contenders))

        def leaders():
            return [name for name, process in contenders.items() if "elected" in process.output()]

        assert eventually("a leader", leaders) == ["a"]
        # The first one's session times out. The second one closes its own.
        contenders.pop("a").kill()
        assert eventually("a successor", leaders) == ["b"]
        second = contenders.pop("b")
        second.stop()
        assert second.child.returncode == 0
        assert eventually("a successor", leaders) == ["c"]
        eventually("the others to be gone", lambda: election.contenders() == ["c"])
