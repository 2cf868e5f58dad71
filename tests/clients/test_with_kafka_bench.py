"""`klamm bench` counts what really happens, on Klamm and on Apache's servers."""

import json
import os

import pytest
from harness.apache import apache_zookeeper
from harness.klamm import klamm_ensemble
from harness.processes import run
from harness.sessions import zookeeper_session
from stock import read_all

pytestmark = pytest.mark.klamm_only


def bench(*words):
    return list(
        map(json.loads, run([os.environ["KLAMM_BIN"], "bench", *words, "--json"]).splitlines())
    )


@pytest.mark.parametrize("side", ["cluster", "kafka"])
def test_records(side, request):
    cluster = request.getfixturevalue(side)
    topic = cluster.create_topic(partitions=4)
    target = ["--bootstrap", cluster.bootstrap.split(",")[0], "--topic", topic]
    shape = ["--producers=2", "--batch-records=10", "--record-bytes=50", "--duration=1s"]
    written, read = bench("produce", *target, *shape, "--rate=1200", "--consumers=2")
    assert 0 < written["count"] <= 1210 and read["count"] == 2 * written["count"]
    assert 0 < read["millis"]["p50"] <= read["millis"]["max"]
    assert {len(it.value()) for it in read_all(cluster, topic, written["count"])} == {50}
    (more,) = bench("produce", *target, "--duration=200ms")
    assert bench("consume", *target)[0]["count"] == written["count"] + more["count"]
    with pytest.raises(RuntimeError, match='cannot use the topic "absent"'):
        bench("consume", *target[:-1], "absent")


def test_znodes(tmp_path):
    with apache_zookeeper(tmp_path) as apache, klamm_ensemble(tmp_path) as ensemble:
        for hosts in [apache, ensemble.hosts]:
            with zookeeper_session(hosts) as client:
                options = ["--connect", hosts, "--sessions=4", "--duration=300ms"]
                before = client.set("/", b"").mzxid
                (writes,) = bench("znodes", "write", *options)
                # Each session also opens, creates its znode, and may have closed.
                assert writes["count"] > 0
                assert 9 <= client.set("/", b"").mzxid - before - writes["count"] <= 13
                assert bench("znodes", "read", *options)[0]["count"] > 0
                assert bench("znodes", "watch", *options)[0]["count"] in range(4, 10**6, 4)
