"""examples/plaintext.yaml, as a user meets it."""

import re
import time

from ..kcat import Client, assert_history
from ..kube import EXAMPLE, ROOT, eventually, group, topic

CHILDREN = "pods,pvc,services,pdb,networkpolicies,secrets"


def test_a_client_writes_and_a_group_reads_everything_back(main, client):
    client.write("orders", range(3000))
    main.await_status("consumergroup/billing", lag=3000)
    assert_history(client.read_as("billing", "orders"), 3000)
    main.await_status("consumergroup/billing", lag=0)


def test_status_and_names_follow_the_contract(main, client):
    main.await_status(
        "brokercluster/events",
        bootstrapServers=f"events-bootstrap.{main.name}.svc:9092",
        readyReplicas=3,
        underReplicatedPartitions=0,
        offlinePartitions=0,
    )
    coordinators = {f"coord-coordinator-{n}" for n in range(3)}
    brokers = {f"events-broker-{n}" for n in range(3)}
    assert set(main.uids("pods", "-l", "klamm.dev/ensemble=coord")) == coordinators
    assert set(main.uids("pods", "-l", "klamm.dev/cluster=events")) == brokers
    assert set(main.uids("pvc")) >= {f"data-{pod}" for pod in coordinators | brokers}
    assert set(main.uids("services")) == coordinators | brokers | {
        "coord-client",
        "events-bootstrap",
    }
    kinds = {item["kind"] for item in main.items("klamm")}
    assert kinds == {"CoordinatorEnsemble", "BrokerCluster", "Topic", "ConsumerGroup"}


def test_members_spread_over_nodes_and_zones_which_are_their_racks(main, client):
    zones = {
        node["metadata"]["name"]: node["metadata"]["labels"].get("topology.kubernetes.io/zone", "-")
        for node in main.items("nodes")
        if not node["spec"].get("taints")
    }
    for label in ["klamm.dev/ensemble", "klamm.dev/cluster"]:
        nodes = {pod["spec"]["nodeName"] for pod in main.items("pods", "-l", label)}
        assert len(nodes) == min(3, len(zones))
        assert len({zones[node] for node in nodes}) == min(3, len(set(zones.values())))
    for pod in main.items("pods", "-l", "klamm.dev/cluster"):
        assert pod["metadata"]["annotations"]["klamm.dev/rack"] == zones[pod["spec"]["nodeName"]]


def test_applying_again_changes_nothing(main, client):
    main.kubectl("diff", "-f", str(EXAMPLE))
    main.kubectl("diff", "--server-side", "-f", str(ROOT / "crds"))


def test_nothing_is_written_while_nothing_changes(main, client):
    def snapshot():
        metrics = main.kubectl("get", "--raw", "/metrics").stdout
        writes = r'^apiserver_request_total\{.*group="klamm.dev".*verb="(?:APPLY|PATCH|PUT)".*$'
        items = main.items(f"klamm,{CHILDREN},events")
        versions = {item["metadata"]["uid"]: item["metadata"]["resourceVersion"] for item in items}
        return versions, re.findall(writes, metrics, re.MULTILINE)

    def is_quiet():
        before = snapshot()
        time.sleep(11)  # Longer than the time between two passes.
        assert before[1] and snapshot() == before

    # What earlier tests set off may still be settling.
    eventually(is_quiet)


def test_groups_of_1_2_5_and_7_share_five_partitions(main, client):
    main.apply(topic("five", partitions=5), group("sharing", topics=["five"]))
    main.await_ready("topic/five")
    host, consumers = Client(main, "consumers"), []
    try:
        for shares in [[5], [3, 2], [1] * 5, [1] * 5 + [0, 0]]:
            while len(consumers) < len(shares):
                consumers.append(host.start("-G", "sharing", "five"))

            def is_shared(shares=shares):
                assignments = [consumer.assignment() for consumer in consumers]
                assert sorted(map(len, assignments), reverse=True) == shares
                assert sorted(n for each in assignments for n in each) == list(range(5))

            eventually(is_shared)
            main.await_status(
                "consumergroup/sharing",
                state="Stable",
                members=len(shares),
                idleMembers=shares.count(0),
            )
    finally:
        for consumer in consumers:
            consumer.stop()
        host.delete()
        main.kubectl("delete", "consumergroup/sharing")
