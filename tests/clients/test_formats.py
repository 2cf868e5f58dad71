"""What earlier code stored still opens, and what later code stored is left alone."""

import os
import struct
import tarfile
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Producer, TopicPartition
from harness.klamm import klamm_ensemble
from harness.processes import PATIENCE, eventually, run
from harness.sessions import zookeeper_session
from lone import FIXTURES, lone_cluster
from stock import committed, consumer, take

pytestmark = pytest.mark.klamm_only

LATER = "format version 2, and this Klamm reads version 1"


@pytest.fixture(params=sorted(FIXTURES.glob("*.tar.xz")), ids=lambda file: file.name)
def folder(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def values(cluster, topic, count, isolation):
    with closing(consumer(cluster, "judge", {"isolation.level": isolation})) as reader:
        reader.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        return [message.value().decode() for message in take(reader, count)]


def assert_znodes(hosts):
    with zookeeper_session(hosts) as client:
        assert client.get("/small")[0] == b"before the snapshot"
        assert client.get("/late")[0] == b"after the snapshot"


def test_stored_data_opens_whole(folder):
    with lone_cluster(folder) as cluster:
        cluster.await_brokers(count=1)
        assert values(cluster, "kept", 4, "read_uncommitted") == ["old", "aborted", "new", "open"]
        assert committed(cluster, "readers") == {0: len("new")}
        producer = Producer(cluster.client_config() | {"transactional.id": "writer"})
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        producer.produce("kept", "next")
        producer.commit_transaction(PATIENCE)
        assert values(cluster, "kept", 3, "read_committed") == ["old", "new", "next"]
        assert values(cluster, "compacted", 1, "read_uncommitted") == ["new"]
        assert_znodes(cluster.coordinator_address)
    with klamm_ensemble(folder) as ensemble:
        run([os.environ["KLAMM_BIN"], "restore", "--member", ensemble.peers[0], folder / "backup"])
        assert_znodes(ensemble.hosts)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def from_the_future(data, start=0):
    """Raises the version of the envelope at `start`."""
    end = start + 10 + struct.unpack_from(">I", data, start + 6)[0]
    sealed = data[start : start + 4] + struct.pack(">H", 2) + data[start + 6 : end]
    return data[:start] + sealed + struct.pack(">I", crc32c(sealed)) + data[end + 4 :]


def await_refusal(process):
    eventually("a refusal", lambda: process.child.poll() is not None)
    assert LATER in process.log.read_text()


@pytest.mark.parametrize(
    "pattern",
    [
        *(f"broker/{name}" for name in ["identity", "holdings", "checkpoint", "journal/00"]),
        *(f"broker/logs/*/{name}" for name in ["cleaned", "*.log"]),
        *(f"coordinator/{name}" for name in ["identity", "log-*", "snapshot"]),
    ],
)
def test_a_file_of_an_unknown_version_is_refused_untouched(folder, pattern):
    file = max(folder.glob(pattern))
    later = from_the_future(file.read_bytes(), start=4 if file.name == "snapshot" else 0)
    file.write_bytes(later)
    with lone_cluster(folder) as cluster:
        await_refusal(cluster.brokers[0] if "broker" in pattern else cluster.coordinator)
    assert file.read_bytes() == later


def test_metadata_of_an_unknown_version_stops_a_broker(folder):
    with lone_cluster(folder) as cluster, zookeeper_session(cluster.coordinator_address) as client:
        cluster.await_brokers(count=1)
        cluster.brokers[0].kill()
        last = "/klamm/log/" + max(client.get_children("/klamm/log"))
        client.set(last, from_the_future(client.get(last)[0]))
        cluster.brokers[0].start()
        await_refusal(cluster.brokers[0])
