"""`kubectl klamm`. A test of operations uses its `restart`."""

import json
import re
import subprocess

import pytest
import yaml

from .kube import QUICKSTART, eventually, group, topic


@pytest.fixture
def live(secure, admin):
    """The namespace's resources, as a file would have them."""
    secure.apply(topic("planned", partitions=2, replicationFactor=1, deletionPolicy="Delete"))
    secure.await_ready("topic/planned", "brokercluster/events")
    yield {
        it["metadata"]["name"]: {**it, "metadata": {"name": it["metadata"]["name"]}, "status": {}}
        for it in secure.items("klamm")
    }
    secure.kubectl("delete", "topic/planned")


def plan(namespace, manifests, *options):
    """The details, by resource and effect."""
    text = yaml.safe_dump_all(manifests)
    done = namespace.klamm("plan", "-f-", "-o", "json", *options, stdin=text, check=False)
    assert done.stdout, done.stderr
    found = {}
    for it in json.loads(done.stdout):
        key = (it["resource"].split()[0], it["effect"])
        found[key] = it.get("bytes", f"{found.get(key, '')}{it['detail']}\n")
    assert bool(done.returncode) == any(effect == "Block" for _, effect in found), done.stderr
    return found


def test_plan_tells_what_would_restart_move_block_and_go(secure, admin, live):
    cluster, before = "brokercluster/events", secure.uids("pods")
    admin.run("-P", "-t", "planned", "-p", "0", stdin=("x" * 100_000 + "\n") * 5)
    assert plan(secure, live.values(), "--prune") == {}

    live["planned"]["spec"] |= {"replicationFactor": 3, "config": {"retention.ms": 1000}}
    found = plan(secure, live.values())
    assert 1_000_000 < found[cluster, "Move"] < 1_010_000
    assert "retention.ms" in found["topic/planned", "Delete"]
    assert (cluster, "Restart") not in found

    live["events"]["spec"]["resources"] = {"requests": {"cpu": "10m"}}
    found = plan(secure, [live["events"]])
    controller = secure.get(cluster)["status"]["controller"]
    order = re.findall(r"events-broker-(\d)", found[cluster, "Restart"])
    assert len(order) == 3 and int(order[-1]) == controller
    assert found[cluster, "Move"] > 500_000, "the lone replica is borrowed"

    live["events"]["spec"]["rollout"] = {"noSpareReplica": "Wait"}
    assert "has no spare replica" in plan(secure, [live["events"]])[cluster, "Block"]
    live["events"]["spec"] |= {"replicas": 2}
    found = plan(secure, [live["events"]])
    assert "do not fit on 2 brokers" in found[cluster, "Block"]
    assert "events-broker-2" in found[cluster, "Delete"]
    live["events"]["spec"] |= {"replicas": 4, "rollout": {}}
    found = plan(secure, [live["events"]])
    assert found[cluster, "Create"] == "events-broker-3\n" and (cluster, "Move") in found

    live["coord"]["spec"]["replicas"] = 1
    assert (cluster, "Restart") in plan(secure, [live["coord"]])
    live["planned"]["spec"]["partitions"] = 1
    assert "spec.partitions" in plan(secure, [live["planned"]])["topic/planned", "Block"]
    live["orders"]["spec"]["topicName"] = "other"
    assert "cannot be changed" in plan(secure, [live["orders"]])["topic/orders", "Block"]
    found = plan(secure, [topic("rival", topicName="planned")], "--prune")
    assert "already managed" in found["topic/rival", "Block"]
    assert "RECORDS" in found["topic/planned", "Delete"]
    assert "kept" in found["topic/orders", "Delete"]
    found = plan(secure, [topic(name, topicName="twice") for name in ["first", "second"]])
    assert [name for name, effect in found if effect == "Block"] == ["topic/second"]
    assert secure.uids("pods") == before and "rival" not in secure.uids("topics")


def test_plan_reads_a_file_as_kubectl_does(fresh):
    def ask(text):
        done = fresh.klamm("plan", "-f-", stdin=text, check=False)
        return done.stdout + done.stderr

    text = QUICKSTART.read_text()
    clean = eventually(lambda: fresh.klamm("plan", "-f", str(QUICKSTART)).stdout)
    assert "events-broker-0, events-broker-1, events-broker-2" in clean
    assert ask("\ufeff---\n" + text.replace("\n", "\r\n").replace("s: 3", 's: "3"')) == clean
    assert "spec.partitons: no such field; the nearest is partitions" in ask(
        text.replace("partitions", "partitons")
    )
    assert fresh.items("klamm") == []


def test_status_shows_the_members_and_follows_the_lag(secure, admin, live):
    def shows_roles():
        members = json.loads(secure.klamm("status", "events", "-o", "json").stdout)["members"]
        assert sorted(filter(None, (it["role"] for it in members))) == ["controller", "leader"]
        assert len(members) == 6 and all(it["ready"] and it["node"] for it in members)

    eventually(shows_roles)
    secure.apply(group("planned", topics=["planned"], startFrom="Earliest"))
    secure.await_status("consumergroup/planned", lag=0)
    command = secure.plugin("status", "--watch")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            rows = (line.split() for line in watcher.stdout)
            lags = (row[3] for row in rows if row[:2] == ["planned", "Empty"])
            assert next(lags) == "0"
            admin.write("planned", range(7))
            assert "7" in lags
        finally:
            watcher.terminate()
            secure.kubectl("delete", "consumergroup/planned")
    assert "nothing to show" in secure.klamm("status", "absent", check=False).stderr
