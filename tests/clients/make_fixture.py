"""Writes tests/fixtures/NAME.tar.xz: one of each kind of stored file, from today's code.

    scripts/test-clients.sh -o python_files=make_fixture.py

Never write a released format's fixture again; give the new one a new name.
"""

import os
import tarfile

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from confluent_kafka.cimpl import NewTopic
from harness.processes import PATIENCE, eventually, run
from harness.sessions import zookeeper_session
from lone import FIXTURES, lone_cluster
from stock import consumer

NAME = "v1"


def test_write_fixture(tmp_path):
    with lone_cluster(tmp_path) as cluster:
        cluster.await_brokers(count=1)
        compacted = {"cleanup.policy": "compact", "max.compaction.lag.ms": 1000}
        topics = [
            NewTopic("kept", 1, 1, config={"retention.ms": -1}),
            NewTopic("compacted", 1, 1, config=compacted),
        ]
        for topic in topics:
            cluster.ask(lambda admin, it=topic: admin.create_topics([it])[it.topic])
        # Enough changes for the metadata log to be replaced by a snapshot.
        for size in range(2_000_000, 2_000_520):
            entry = ConfigEntry(
                "max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET
            )
            change = ConfigResource("topic", "kept", incremental_configs=[entry])
            cluster.ask(lambda admin, it=change: admin.incremental_alter_configs([it])[it])

        producer = Producer(cluster.client_config() | {"transactional.id": "writer"})
        producer.init_transactions(PATIENCE)
        group = consumer(cluster, "readers")
        for value, end in [("old", "commit"), ("aborted", "abort"), ("new", "commit")]:
            producer.begin_transaction()
            for topic in topics:
                producer.produce(topic.topic, value, "key")
            offsets = [TopicPartition("kept", 0, len(value))]
            producer.send_offsets_to_transaction(offsets, group.consumer_group_metadata(), PATIENCE)
            producer.flush(PATIENCE)
            getattr(producer, f"{end}_transaction")(PATIENCE)
        eventually("a compaction", lambda: list(tmp_path.glob("broker/logs/*/cleaned")))

        with zookeeper_session(cluster.coordinator_address) as client:
            client.create("/small", b"before the snapshot")
            eventually(
                "a snapshot",
                lambda: (
                    client.set("/", bytes(900_000)) and (tmp_path / "coordinator/snapshot").exists()
                ),
            )
            client.create("/late", b"after the snapshot")
        run([os.environ["KLAMM_BIN"], "backup", "--member", cluster.peer, tmp_path / "backup"])

        # A kill leaves this in the journal alone, and the transaction open.
        producer.begin_transaction()
        producer.produce("kept", "open", "key")
        producer.flush(PATIENCE)
    with tarfile.open(FIXTURES / f"{NAME}.tar.xz", "w:xz") as archive:
        for name in ["backup", "broker", "coordinator"]:
            archive.add(
                tmp_path / name, name, filter=lambda it: None if "ballast" in it.name else it
            )
