"""Many znodes and sessions. With --effort=100 they are a million and ten thousand."""

import resource
import shutil
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from harness.klamm import klamm_ensemble
from harness.processes import HOST, eventually
from harness.sessions import zookeeper_session
from sockets import SESSION_MS, open_session

pytestmark = pytest.mark.klamm_only

PER_FOLDER = 1000
PING = struct.pack(">iii", 8, -2, 11)


def size_of(folder):
    with suppress(FileNotFoundError):
        return sum(file.stat().st_size for file in folder.iterdir())
    return size_of(folder)


def test_snapshots_and_a_new_member_under_load(tmp_path, pytestconfig):
    effort, done = pytestconfig.getoption("effort"), threading.Event()
    znodes, sessions, latencies = 10_000 * effort, [], []
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def keep_pinging():
        while not done.wait(SESSION_MS / 4000):
            for connection in list(sessions):
                connection.sendall(PING)

    def keep_writing():
        while not done.is_set():
            start = time.monotonic()
            timed.set("/sessions", b"")
            latencies.append(time.monotonic() - start)

    def report(phase):
        taken, latencies[:] = sorted(latencies), []
        p50, p99, most = (taken[int(share * (len(taken) - 1))] * 1000 for share in [0.5, 0.99, 1])
        print(
            f"{phase}: {len(taken)} writes, median {p50:.1f}, p99 {p99:.1f}, longest {most:.0f} ms"
        )

    with ExitStack() as stack:
        ensemble = stack.enter_context(klamm_ensemble(tmp_path))
        stayers, folder = ensemble.hosts.rsplit(",", 1)[0], ensemble.folders[0]
        client, timed = (stack.enter_context(zookeeper_session(stayers)) for _ in range(2))
        client.create("/sessions")
        for parent in range(znodes // PER_FOLDER):
            batch = client.transaction()
            batch.create(f"/{parent}")
            for child in range(PER_FOLDER - 1):
                batch.create(f"/{parent}/{child}", bytes(100))
            assert all(isinstance(result, str) for result in batch.commit())
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(done.set)
        tasks = [pool.submit(keep_pinging)]
        for number in range(100 * effort):
            sessions.append(open_session(ensemble.ports[number % 2], number))
        tasks.append(pool.submit(keep_writing))
        eventually("writes", lambda: len(latencies) > 100 * effort)
        report("at rest")

        snapshots, most_disk = set(), 0
        while len(snapshots) < 4:
            client.set("/0", bytes(200_000))
            most_disk = max(most_disk, size_of(folder))
            snapshots |= {file.stat().st_mtime_ns for file in folder.glob("snapshot")}
        report("during snapshots")
        snapshot = (folder / "snapshot").stat().st_size
        print(
            f"a snapshot takes {snapshot >> 20} MiB, and the folder at most {most_disk >> 20} MiB"
        )
        assert most_disk < 4 * snapshot + (64 << 20)

        ensemble.members[2].kill()
        shutil.rmtree(ensemble.folders[2])
        start = time.monotonic()
        ensemble.members[2].start()
        ensemble.await_serving()
        print(f"an empty member serves after {time.monotonic() - start:.1f} s")
        report("while it catches up")
        assert "installed a snapshot" in ensemble.members[2].output()
        with zookeeper_session(f"{HOST}:{ensemble.ports[2]}") as newcomer:
            assert newcomer.exists("/sessions").numChildren == len(sessions)
            counts = dict(line.split("\t") for line in newcomer.command(b"mntr").splitlines())
            assert int(counts["zk_znode_count"]) > znodes + len(sessions)
        done.set()
        assert [task.result() for task in tasks] == [None, None]
        assert not any("timed out" in member.output() for member in ensemble.members)
