"""Each operation under load, on the secure default. None may stop a partition."""

import json
from collections import Counter

import pytest

from .kube import COORD, EVENTS, condition, eventually, group, topic
from .load import Load

BROKERS = ["pods", "-l", "klamm.dev/cluster"]
COORDINATORS = ["pods", "-l", "klamm.dev/ensemble"]


def outages(secure):
    return secure.await_ready(EVENTS)["status"]["partitionOutages"]


def partitions(admin):
    return [partition for each in admin.partitions().values() for partition in each]


@pytest.fixture
def load(secure, admin):
    before = outages(secure)
    with Load(admin) as load:
        yield load
        secure.await_ready(COORD, *load.resources)
        assert outages(secure) == before
        assert all(it["leader"] == it["replicas"][0]["id"] for it in partitions(admin))


def kill_the_operator(operator):
    holder = operator.get("lease/klamm-operator")["spec"]["holderIdentity"]
    operator.kubectl("delete", "pod", holder, "--wait=false")


def await_new(secure, selection, before, count):
    def replaced():
        after = secure.uids(*selection)
        assert sum(after.get(pod, uid) != uid for pod, uid in before.items()) >= count

    eventually(replaced)


def test_brokers_roll_with_the_controller_last_though_the_operator_dies(operator, secure, load):
    before, volumes = secure.uids(*BROKERS), secure.uids("pvc")
    controller = secure.await_ready(EVENTS)["status"]["controller"]
    secure.patch(EVENTS, restartedAt=load.name)
    await_new(secure, BROKERS, before, 1)
    kill_the_operator(operator)
    secure.await_ready(EVENTS)
    pods = [it["metadata"] for it in secure.items(*BROKERS)]
    assert all(it["uid"] != before[it["name"]] for it in pods)
    assert (
        max(pods, key=lambda it: it["creationTimestamp"])["name"] == f"events-broker-{controller}"
    )
    assert secure.uids("pvc") == volumes


def test_coordinators_roll_and_resize_and_no_session_ends(operator, secure, load):
    def sessions_ended():
        logs = secure.kubectl("logs", "-l", "klamm.dev/cluster", "--tail=-1").stdout
        return logs.count("session has ended")

    brokers, before, ended = secure.uids(*BROKERS), secure.uids(*COORDINATORS), sessions_ended()
    progress = secure.klamm("restart", COORD).stdout.splitlines()
    assert len(progress) > 1 and "Converged" in progress[-1]
    await_new(secure, COORDINATORS, before, 3)
    for size in [5, 3]:
        secure.kubectl("scale", COORD, f"--replicas={size}")
        assert secure.await_ready(COORD)["status"]["readyReplicas"] == size
    assert (secure.uids(*BROKERS), sessions_ended()) == (brokers, ended)


@pytest.mark.parametrize(
    "change, reason",
    [
        ({"image": "Not-An-Image"}, "ImageUnavailable"),
        ({"podTemplate": {"spec": {"containers": [{"name": "klamm", "args": ["x"]}]}}}, None),
    ],
    ids=["image", "crash"],
)
def test_a_bad_change_stops_at_one_pod_and_reverting_heals_it(secure, load, change, reason):
    before = secure.uids(*BROKERS)
    secure.patch(EVENTS, **change)

    def has_crashed():
        statuses = [it["status"].get("containerStatuses") for it in secure.items(*BROKERS)]
        assert any(each and each[0]["restartCount"] for each in statuses)

    if reason:
        assert "spec.image" in secure.await_stalled(EVENTS, reason)
    else:
        eventually(has_crashed)
    load.await_progress()
    secure.patch(EVENTS, **dict.fromkeys(change))
    secure.await_ready(EVENTS)
    assert sum(uid != before[pod] for pod, uid in secure.uids(*BROKERS).items()) == 1


def test_a_roll_waits_for_a_topic_whose_factor_is_then_raised(secure, load):
    before = secure.uids(*BROKERS)
    secure.patch(EVENTS, rollout={"noSpareReplica": "Wait"}, restartedAt=load.name)
    assert load.topics[1] in secure.await_stalled(EVENTS, "NoSpareReplica")
    assert secure.uids(*BROKERS) == before

    # The deletions race with the roll, and with each other.
    secure.patch(f"topic/{load.topics[1]}", replicationFactor=2)
    await_new(secure, BROKERS, before, 1)
    secure.kubectl("delete", *BROKERS, "--wait=false")
    await_new(secure, BROKERS, before, 3)
    secure.patch(EVENTS, rollout=None)


def test_restart_accepts_the_outage(secure, admin):
    before, pod = outages(secure), "events-broker-0"
    secure.apply(topic("lonely", partitions=3, replicationFactor=1, deletionPolicy="Delete"))
    secure.patch(EVENTS, rollout={"noSpareReplica": "Restart"})
    secure.await_ready("topic/lonely", EVENTS)
    uid = secure.uids(*BROKERS)[pod]
    evict(secure, pod)
    secure.await_replacement(pod, uid)
    assert outages(secure) == before + 1
    secure.patch(EVENTS, rollout=None)
    secure.kubectl("delete", "topic/lonely")


def evict(secure, pod, check=True):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{secure.name}/pods/{pod}/eviction"
    return secure.kubectl("create", "--raw", path, "-f-", stdin=json.dumps(eviction), check=check)


def test_a_drain_borrows_first_and_holds_up_the_next(secure, load):
    def is_refused(pod):
        secure.await_status("pdb/events-broker", disruptionsAllowed=0)
        return "disruption budget" in evict(secure, pod, check=False).stderr

    assert is_refused("events-broker-1")
    node = secure.get("pod/events-broker-0")["spec"]["nodeName"]
    mine = f"klamm.dev/cluster,klamm.dev/member=0,test={secure.name}"
    secure.kubectl("label", "pod/events-broker-0", f"test={secure.name}")
    try:
        secure.kubectl("drain", node, f"--pod-selector={mine}")
        load.await_progress()
        # Where its volume can follow it, the broker is soon back on another node.
        if not eventually(lambda: secure.get("pod/events-broker-0"))["spec"].get("nodeName"):
            assert is_refused("events-broker-1")
    finally:
        secure.kubectl("uncordon", node)


def test_scaling_and_a_new_factor_share_one_throttle(operator, secure, admin, load):
    single, before = f"topic/{load.topics[1]}", secure.uids(*BROKERS)
    secure.apply(topic("bulk", partitions=4, replicationFactor=2, deletionPolicy="Delete"))
    secure.await_ready("topic/bulk")
    for partition in "0123":
        options = ["-P", "-t", "bulk", "-p", partition, "-X", "batch.num.messages=1"]
        admin.run(*options, stdin=("x" * 100_000 + "\n") * 5)
    secure.patch(EVENTS, replicas=4, rebalance={"throttle": "1Ki"})
    secure.await_condition(EVENTS, "Reconciling", "MovingReplicas")
    secure.patch("topic/bulk", replicationFactor=4)
    secure.patch(single, replicationFactor=3)
    moving = secure.await_condition("topic/bulk", "Reconciling", "MovingReplicas")["status"]
    assert moving["replicationFactor"] == 2 and moving["bytesRemaining"] > 2_000_000

    kill_the_operator(operator)
    secure.patch(EVENTS, rebalance=None)
    assert secure.await_ready(EVENTS, single, "topic/bulk")["status"]["replicationFactor"] == 4
    leaders = Counter(it["leader"] for it in partitions(admin))
    assert len(leaders) == 4 and max(leaders.values()) - min(leaders.values()) <= 1

    secure.kubectl("scale", EVENTS, "--replicas=3")
    assert "topic bulk has 4 replicas" in secure.await_stalled(EVENTS, "ReplicasDoNotFit")
    secure.patch("topic/bulk", replicationFactor=1)
    secure.patch(single, replicationFactor=1)
    secure.await_ready("topic/bulk", EVENTS)
    assert secure.uids(*BROKERS) == before and len(admin.read("bulk")) == 20
    secure.kubectl("delete", "topic/bulk")


def test_a_broker_is_rebuilt_on_a_new_and_larger_volume(secure, load):
    pod, volumes = "events-broker-1", secure.uids("pvc")
    uid = secure.uids(*BROKERS)[pod]
    secure.patch(EVENTS, storage={"size": "11Gi"})
    secure.kubectl("delete", f"pvc/data-{pod}", f"pod/{pod}", "--wait=false")
    secure.await_replacement(pod, uid)
    secure.await_ready(EVENTS)
    assert secure.uids("pvc")[f"data-{pod}"] != volumes[f"data-{pod}"]
    for n in range(3):
        assert secure.get(f"pvc/data-events-broker-{n}")["spec"]["resources"]["requests"] == {
            "storage": "11Gi"
        }


def test_authorities_rotate_with_no_restart_though_the_operator_dies(operator, secure, load):
    def authorities():
        names = ["coord-coordinator-internal", "events-broker-internal", "events-broker-client"]
        return [secure.secret(f"{name}-tls")["ca.crt"] for name in names]

    def is_over():
        assert all(
            condition(it, "Rotating")["status"] == "False"
            for it in secure.items("coordinatorensembles,brokerclusters")
        )
        assert all(old not in new for old, new in zip(before, authorities(), strict=True))

    before, pods = authorities(), secure.uids("pods")
    for name in [COORD, EVENTS]:
        secure.patch(name, certificates={"rotatedAt": load.name, "overlap": "15s"})
    secure.await_condition(EVENTS, "Rotating")
    kill_the_operator(operator)
    load.await_progress()
    eventually(is_over)
    secure.await_ready(COORD, EVENTS)
    assert secure.uids("pods") == pods
    # An annotation makes the kubelet refresh the client's files, for the checks that follow.
    secure.kubectl("annotate", "pod/admin", f"refresh={load.name}")
    eventually(load.client.partitions)


def test_a_reset_waits_for_the_consumers_and_then_shows_as_lag(secure, admin):
    secure.apply(
        topic("replayed", partitions=2),
        group("replay", topics=["replayed"], startFrom="Earliest", maxLag=10),
    )
    secure.await_ready("topic/replayed", "consumergroup/replay")
    admin.write("replayed", range(50))
    consumer = admin.start("-c", "51", "-G", "replay", "replayed")
    secure.await_status("consumergroup/replay", members=1)
    secure.patch("consumergroup/replay", reset={"id": "again", "to": "Earliest"})
    secure.await_condition("consumergroup/replay", "Reconciling", "GroupInUse")
    admin.write("replayed", [50])
    secure.await_status("consumergroup/replay", lastReset="again", lag=51)
    secure.await_condition("consumergroup/replay", "Lagging")
    consumer.stop()
