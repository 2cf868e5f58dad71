"""Backups of an ensemble, and what brokers make of a restore."""

import os

import pytest
from harness.klamm import brokers_on, client_side, klamm_ensemble
from harness.processes import eventually, run
from harness.sessions import zookeeper_session
from kazoo.security import make_digest_acl
from stock import CLIENTS, as_line, read_all, sample

pytestmark = pytest.mark.klamm_only


def klamm(command, ensemble, file, member=0):
    run([os.environ["KLAMM_BIN"], command, "--member", ensemble.peers[member], file])


def test_a_lost_quorum_is_recovered_from_its_last_member(tmp_path):
    backup, cut = tmp_path / "backup", tmp_path / "cut"
    with klamm_ensemble(tmp_path) as ensemble:
        with zookeeper_session(ensemble.hosts) as client:
            client.add_auth("digest", "ann:secret")
            client.create("/own", b"hidden", [make_digest_acl("ann", "secret", all=True)])
            names = [client.create("/n", bytes(900_000), sequence=True) for _ in range(12)]
            client.set(names[0], b"changed")
            client.create("/brief", ephemeral=True)
            before = [client.get(name) for name in ["/own", *names]]
            klamm("backup", ensemble, tmp_path / "live", member=1)
        with zookeeper_session(f"127.0.0.1:{ensemble.ports[2]}") as client:
            client.sync("/")
        for member in ensemble.members:
            member.kill()
        ensemble.members[2].start()
        eventually("the survivor", lambda: ensemble.members[2].output().count("started") == 2)
        klamm("backup", ensemble, backup, member=2)

        for file in [tmp_path / "live", backup]:
            ensemble.start_anew()
            cut.write_bytes(file.read_bytes()[:2_000_000])
            with pytest.raises(RuntimeError, match=r"cannot send|unusable"):
                klamm("restore", ensemble, cut)
            klamm("restore", ensemble, file, member=1)
            with pytest.raises(RuntimeError, match="restore into a new one"):
                klamm("restore", ensemble, file, member=1)
            with zookeeper_session(ensemble.hosts) as client:
                client.add_auth("digest", "ann:secret")
                assert [client.get(name) for name in ["/own", *names]] == before
                assert client.get_acls("/own")[0][0].id.scheme == "digest"
                assert client.exists("/brief") is None
                assert client.create("/n", sequence=True) > names[-1]


def test_brokers_keep_every_record_through_a_restore_or_stop_and_say_why(tmp_path):
    backup, lines = tmp_path / "backup", sample(range(30))

    def restore():
        ensemble.start_anew()
        klamm("restore", ensemble, backup)
        for broker in cluster.brokers:
            eventually("a broker to notice", lambda it=broker: it.child.poll() is not None)
            broker.start()

    def write(part):
        CLIENTS["librdkafka"].produce(cluster, topic, part, "enable.idempotence=true")

    with klamm_ensemble(tmp_path) as ensemble, brokers_on(tmp_path, ensemble.hosts) as inside:
        cluster = client_side(inside)
        topic = cluster.create_topic(partitions=1)
        write(lines[:10])
        klamm("backup", ensemble, backup)
        # The backup names a leader that lacks what follows.
        stale = cluster.brokers[cluster.await_in_sync(topic)[0].leader]
        stale.kill()
        write(lines[10:20])
        restore()
        write(lines[20:])
        assert list(map(as_line, read_all(cluster, topic, len(lines)))) == lines

        later = cluster.create_topic(partitions=1)
        restore()
        for broker in cluster.brokers:
            eventually("a broker to stop", lambda it=broker: it.child.poll() is not None)
            assert f"{later}. Nothing was changed" in broker.log.read_text()

        for number, broker in enumerate(cluster.brokers):
            (tmp_path / f"broker-{number}/holdings").unlink()
            broker.start()
        assert list(map(as_line, read_all(cluster, topic, len(lines)))) == lines
