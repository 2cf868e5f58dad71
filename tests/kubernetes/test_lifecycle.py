"""A small cluster, from an apply in the wrong order to the deletion of its volumes."""

import subprocess

from .kcat import Client, assert_history
from .kube import COORD, EVENTS, EVERYTHING, Namespace, eventually, example, run, topic, user

BROKER = "events-broker-0"


def small_example():
    ensemble, cluster, orders, billing = example()
    ensemble["spec"]["replicas"] = cluster["spec"]["replicas"] = 1
    orders["spec"]["replicationFactor"] = 1
    return ensemble, cluster, orders, billing


def await_none(namespace, *selection):
    def is_gone():
        assert not namespace.uids(*selection)

    eventually(is_gone)


def test_data_outlives_pods_and_resources_until_the_policy_says_delete(fresh):
    ensemble, cluster, orders, billing = manifests = small_example()
    fresh.apply(billing, orders)
    fresh.await_condition("topic/orders", "Reconciling", "WaitingForCluster")
    fresh.apply(cluster)
    fresh.await_condition(EVENTS, "Reconciling", "WaitingForEnsemble")
    fresh.apply(ensemble)
    client = Client(fresh, "client")
    fresh.await_ready(*EVERYTHING)
    client.write("orders", range(100))
    assert_history(client.read_as("billing", "orders"), 100)
    client.write("orders", range(100, 150))

    # With one copy of everything, the records can only have come from the volume.
    uid, volumes = fresh.uids("pods")[BROKER], fresh.uids("pvc")
    fresh.kubectl("delete", "pod", BROKER, "--wait=false")
    fresh.await_replacement(BROKER, uid)
    eventually(lambda: assert_history(client.read("orders"), 150))

    assert not any(item["metadata"].get("finalizers") for item in fresh.items("klamm"))
    authority = fresh.secret("events-broker-client-ca")
    fresh.kubectl("delete", *EVERYTHING)
    await_none(fresh, "pods,services", "-l", "app.kubernetes.io/name=klamm")
    fresh.apply(*manifests)
    fresh.await_ready(*EVERYTHING)
    assert fresh.uids("pvc") == volumes
    assert fresh.secret("events-broker-client-ca") == authority
    # DNS remembers the addresses of the old Services for a while.
    eventually(lambda: assert_history(client.read("orders"), 150))
    fresh.await_status("consumergroup/billing", lag=50)

    for name in [COORD, EVENTS]:
        fresh.patch(name, deletionPolicy="Delete")
    fresh.await_ready(COORD, EVENTS)
    fresh.kubectl("delete", COORD, "--wait=false")
    fresh.await_condition(COORD, "Reconciling", "InUse")
    assert not any(item["metadata"].get("deletionTimestamp") for item in fresh.items("pvc"))
    fresh.kubectl("delete", EVENTS)
    await_none(fresh, "coordinatorensembles,pvc,secrets")


def test_expired_certificates_recover_and_no_namespace_waits_for_the_operator(operator, fresh):
    ensemble, cluster, *rest = small_example()
    ensemble["spec"]["certificates"] = cluster["spec"]["certificates"] = {"lifetime": "1m"}
    doomed = Namespace()
    doomed.apply(*small_example(), user("app"))
    fresh.apply(ensemble, cluster, *rest)
    fresh.await_ready(*EVERYTHING)
    doomed.await_ready(*EVERYTHING)

    def has_expired():
        chain = fresh.secret("events-broker-internal-tls")["tls.crt"]
        assert run("openssl", "x509", "-checkend", "0", stdin=chain, check=False).returncode == 1

    operator.kubectl("scale", "deployment/klamm-operator", "--replicas=0")
    try:
        await_none(operator, "pods")
        doomed.delete(wait=True)
        eventually(has_expired)
    finally:
        operator.kubectl("scale", "deployment/klamm-operator", "--replicas=2")
    pods = fresh.uids("pods")
    fresh.apply(topic("afterwards"))
    fresh.await_ready("topic/afterwards", *EVERYTHING)
    assert fresh.uids("pods") == pods


def test_a_cluster_goes_on_after_its_ensemble_is_restored_from_a_backup(fresh, tmp_path):
    def klamm(verb, **streams):
        pod = ["exec", "-i", "coord-coordinator-0", "--"]
        command = [*fresh.command, *pod, "klamm", verb, "--peer-tls", "/tls/internal", "-"]
        subprocess.run(command, check=True, timeout=60, **streams)

    ensemble, *rest = small_example()
    ensemble["spec"]["saslUsersSecret"] = "logins"
    fresh.kubectl("create", "secret", "generic", "logins", "--from-literal=ann=secret")
    fresh.apply(ensemble, *rest)
    client, backup = Client(fresh, "client"), tmp_path / "backup"
    fresh.await_ready(*EVERYTHING)
    client.write("orders", range(100))
    with backup.open("wb") as file:
        klamm("backup", stdin=subprocess.DEVNULL, stdout=file)
    fresh.kubectl("delete", COORD, "--cascade=foreground")
    fresh.kubectl("delete", "pvc", "data-coord-coordinator-0")
    fresh.apply(ensemble)
    fresh.await_ready(COORD)
    with backup.open("rb") as file:
        klamm("restore", stdin=file)
    eventually(lambda: assert_history(client.read("orders"), 100))
