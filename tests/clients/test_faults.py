"""kill -9 under load: nothing acknowledged is lost, repeated or reordered."""

import pytest
from harness.ensemble import COORDINATORS
from load import Load
from stock import describe_group


@pytest.fixture
def load(cluster):
    with Load(cluster) as load:
        yield load


def test_killing_a_leader(cluster, load):
    load.survive(lambda: cluster.crash_brokers([cluster.await_in_sync(load.topic)[0].leader]))
    load.finish()


def test_killing_the_group_s_broker(cluster, load):
    load.survive(
        lambda: cluster.crash_brokers([describe_group(cluster, load.topic).coordinator.id])
    )
    load.finish()


@pytest.mark.klamm_only
def test_killing_the_controller(cluster, load):
    controller = cluster.controller()
    load.survive(lambda: cluster.crash_brokers([controller]))
    assert cluster.controller() != controller
    load.finish()


@pytest.mark.klamm_only
def test_killing_each_coordinator(cluster, load):
    for member in COORDINATORS:
        load.survive(lambda member=member: cluster.crash_coordinator(member))
        # Only a change of metadata shows that the coordinators work again.
        cluster.delete_topic(cluster.create_topic(partitions=1))
    load.finish()


def test_killing_every_process_at_once(cluster, load):
    load.survive(cluster.crash_everything)
    load.finish()
