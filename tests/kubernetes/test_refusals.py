"""An invalid resource is refused at apply, or gets a Stalled condition that names the field."""

import pytest

from .kube import ROOT, Namespace, group, resource, topic, user


def cluster(name="events", **spec):
    return resource("BrokerCluster", name, **{"coordinatorRef": {"name": "absent"}, **spec})


@pytest.fixture(scope="module")
def anywhere(operator):
    namespace = Namespace()
    yield namespace
    namespace.delete()


@pytest.mark.parametrize(
    "manifest, words",
    [
        (resource("CoordinatorEnsemble", "even", replicas=2), "spec.replicas"),
        (resource("CoordinatorEnsemble", "has.dots"), "metadata.name must"),
        (resource("BrokerCluster", "alone"), "exactly one of coordinatorRef"),
        (cluster(storage={"size": "10GB"}), "spec.storage.size"),
        (cluster(listeners=[{"name": n, "port": 9092} for n in "ab"]), "port of its own"),
        (cluster(allowedNamespaces=[{"name": n, "prefix": n} for n in ["a", "ab"]]), "overlap"),
        (cluster(replica=3), "spec.replica"),
        (
            cluster(
                listeners=[{"name": "a", "port": 9092, "tls": False, "authentication": "MutualTLS"}]
            ),
            "need tls",
        ),
        (user("vague", {"topic": "a", "group": "b"}), "exactly one of topic"),
        (topic("empty", partitions=0), "spec.partitions"),
        (group("sometime", startFrom="yesterday"), "spec.startFrom"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_resource_is_refused(anywhere, manifest, words):
    assert words in anywhere.apply(manifest, check=False).stderr


def test_what_cannot_change_is_refused(anywhere):
    anywhere.apply(cluster("fixed"), topic("fixed", partitions=2))
    for name, change, words in [
        ("brokercluster/fixed", {"coordinatorRef": {"name": "other"}}, "coordinatorRef cannot"),
        ("brokercluster/fixed", {"storage": {"className": "other"}}, "className cannot"),
        ("topic/fixed", {"topicName": "other"}, "topicName cannot"),
        ("topic/fixed", {"partitions": 1}, "can only grow"),
    ]:
        assert words in anywhere.patch(name, check=False, **change).stderr


def test_the_example_of_every_field_is_accepted(anywhere):
    anywhere.kubectl("apply", "--dry-run=server", "-f", str(ROOT / "examples/full.yaml"))


def test_someone_elses_object_is_left_alone(fresh):
    fresh.kubectl("create", "service", "clusterip", "coord-coordinator-0", "--tcp=80")
    before = fresh.get("service/coord-coordinator-0")
    fresh.apply(resource("CoordinatorEnsemble", "coord", replicas=1))
    assert "Service coord-coordinator-0" in fresh.await_stalled("ensemble/coord", "NameTaken")
    assert fresh.get("service/coord-coordinator-0") == before
