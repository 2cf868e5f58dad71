"""Servers that share a small file system, in a mount namespace of its own."""

import os
from contextlib import suppress
from pathlib import Path

import pytest
from confluent_kafka import KafkaError, Producer
from harness.klamm import brokers_on, client_side, klamm_ensemble
from harness.processes import PATIENCE, Process, addresses, eventually
from harness.sessions import zookeeper_session
from stock import CLIENTS, committed, sample

MOUNT = 'mount -t tmpfs -o size=250m tmpfs "$0" && echo mounted && exec sleep infinity'


pytestmark = pytest.mark.klamm_only


@pytest.fixture
def small(tmp_path, request):
    holder = Process(tmp_path / "mount.log", ["unshare", "-rm", "sh", "-c", MOUNT, tmp_path])
    request.addfinalizer(holder.kill)
    eventually("the mount", holder.output)
    return Path(f"/proc/{holder.child.pid}/root{tmp_path}")


def fill(folder):
    with suppress(OSError), (folder / "others").open("wb", buffering=0) as others:
        while True:
            others.write(bytes(4096))


def test_full_brokers_stay_readable_through_a_restart_and_recover(cluster, small):
    with brokers_on(small, f"{addresses(cluster.coordinator_ports)}/full") as inside:
        full, client, lines = client_side(inside), CLIENTS["librdkafka"], sample(range(10))
        kept, flood = full.create_topic(partitions=1), full.create_topic(partitions=1)
        client.produce(full, kept, lines)
        producer, errors = Producer(full.client_config() | {"retries": 0}), []

        def is_refused():
            producer.produce(
                flood, bytes(500_000), on_delivery=lambda error, _: errors.append(error)
            )
            producer.flush(PATIENCE)
            disk = os.statvfs(small)
            return errors[-1] is not None and disk.f_bavail * disk.f_frsize < 20 << 20

        eventually("the disk to fill", is_refused)
        assert {error.code() for error in errors if error} == {KafkaError.KAFKA_STORAGE_ERROR}
        fill(small)
        full.crash_everything()
        assert client.consume(full, kept, kept, len(lines)) == lines
        assert committed(full, kept) == {0: len(lines)}
        full.delete_topic(flood)
        client.produce(full, kept, sample(range(10_000)))


@pytest.mark.effortful
def test_a_full_ensemble_stays_readable_and_recovers(small):
    with (
        klamm_ensemble(small) as ensemble,
        zookeeper_session(ensemble.hosts) as reader,
        zookeeper_session(ensemble.hosts) as writer,
    ):
        writer.create("/kept", b"value")
        reader.sync("/kept")
        fill(small)
        while (write := writer.set_async("/", bytes(500_000))).wait(3) and write.successful():
            pass
        assert [reader.get("/kept")[0] for _ in range(3) if not write.wait(1)] == [b"value"] * 3
        (small / "others").unlink()
        assert write.get(timeout=PATIENCE)
