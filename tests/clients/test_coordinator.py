"""An ensemble by itself, under stock ZooKeeper clients."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from harness.apache import apache_zookeeper
from harness.klamm import klamm_ensemble
from harness.processes import QUICK_JVM, Process, eventually, java, run
from harness.sessions import zookeeper_session
from kazoo.recipe.cache import TreeCache
from stock import java_program

pytestmark = pytest.mark.klamm_only

SASL_OPTIONS = [
    "-Dzookeeper.fips-mode=false",
    "-Dzookeeper.sasl.client.canonicalize.hostname=false",
]


def zk_cli(ensemble, *words, options=()):
    main = "org.apache.zookeeper.ZooKeeperMain"
    return run(java(main, "-server", ensemble.hosts, *words, options=(*QUICK_JVM, *options)))


def test_random_requests_get_the_same_answers_and_events_as_from_apache_zookeeper(tmp_path):
    with apache_zookeeper(tmp_path) as apache, klamm_ensemble(tmp_path) as ensemble:
        theirs, ours = (
            run([*java_program("RandomZnodes"), hosts, 4, 400]).splitlines()
            for hosts in (apache, ensemble.hosts.split(",")[-1])
        )
    assert len(theirs) == 4 * 400
    assert [pair for pair in zip(theirs, ours, strict=True) if pair[0] != pair[1]][:8] == []


def test_recipes_never_overlap_while_members_are_killed_and_rolled(tmp_path):
    done, turns, inside = threading.Event(), [], threading.Lock()

    def take_turn(name):
        assert inside.acquire(blocking=False), "two hold the lock"
        time.sleep(0.01)
        turns.append(name)
        inside.release()

    def compete(client):
        lock = client.Lock("/kazoo")
        while not done.is_set():
            client.retry(lock.acquire)
            take_turn(client)
            client.retry(lock.release)

    def await_progress():
        goal = curator.output().count("progress") + 2
        eventually("Curator", lambda: curator.output().count("progress") >= goal)
        turns.clear()
        eventually("kazoo", lambda: len(set(turns)) == 3 or any(it.done() for it in contests))

    with ExitStack() as stack:
        ensemble = stack.enter_context(klamm_ensemble(tmp_path))
        curator = Process(tmp_path / "curator.log", [*java_program("Recipes"), ensemble.hosts])
        stack.callback(curator.kill)
        pool = stack.enter_context(ThreadPoolExecutor())
        clients = [stack.enter_context(zookeeper_session(ensemble.hosts)) for _ in range(3)]
        contests = [pool.submit(compete, client) for client in clients]
        stack.callback(done.set)
        await_progress()
        for end in [Process.kill, Process.stop]:
            for member in ensemble.members:
                end(member)
                await_progress()
                member.start()
                ensemble.await_serving()
            zk_cli(ensemble, "create", f"/{end.__name__}")
        assert {"kill", "stop"} <= set(clients[0].get_children("/"))
        done.set()
        assert [contest.result() for contest in contests] == [None] * 3


def test_kazoo_s_other_recipes_keep_their_promises_while_members_are_killed_and_rolled(tmp_path):
    done, rounds, watched = threading.Event(), [0, 0, 0], []
    inside = {"election": threading.Lock(), "writer": threading.Lock()}
    inside["semaphore"] = threading.BoundedSemaphore(2)

    def enter(name):
        assert inside[name].acquire(blocking=False), f"too many in the {name}"
        time.sleep(0.01)
        inside[name].release()

    def hold(client, name, lock):
        client.retry(lock.acquire)
        enter(name)
        client.retry(lock.release)

    def take_part(n, client):
        semaphore = client.Semaphore("/semaphore", max_leases=2)
        election, writer = client.Election("/election"), client.WriteLock("/rw")
        client.Party("/party", str(n)).join()
        while not done.is_set():
            hold(client, "semaphore", semaphore)
            hold(client, "writer", writer)
            hold(client, "election", election.lock)
            rounds[n] += 1
            client.retry(client.set, f"/rounds/{n}", str(rounds[n]).encode())

    def await_progress():
        goal = max(rounds) + 2

        def is_reached():
            cached = [cache.get_data(f"/rounds/{n}") for n in range(3)]
            counts = [watched[-1], *(node.data for node in cached)]
            return min(int(count) for count in counts) >= goal

        eventually("the watches", lambda: any(it.done() for it in parts) or is_reached())

    with ExitStack() as stack:
        ensemble = stack.enter_context(klamm_ensemble(tmp_path))
        pool = stack.enter_context(ThreadPoolExecutor())
        clients = [stack.enter_context(zookeeper_session(ensemble.hosts)) for _ in range(3)]
        for n in range(3):
            clients[0].create(f"/rounds/{n}", b"0", makepath=True)
        clients[0].DataWatch("/rounds/0", lambda data, _: watched.append(data))
        cache = TreeCache(clients[0], "/rounds")
        cache.start()
        stack.callback(cache.close)
        eventually("the cache", lambda: all(cache.get_data(f"/rounds/{n}") for n in range(3)))
        parts = [pool.submit(take_part, *it) for it in enumerate(clients)]
        stack.callback(done.set)
        for end in [Process.kill, Process.stop]:
            for member in ensemble.members:
                await_progress()
                end(member)
                await_progress()
                member.start()
                ensemble.await_serving()
        done.set()
        assert [part.result() for part in parts] == [None] * 3
        assert sorted(clients[0].Party("/party")) == ["0", "1", "2"]
        assert list(map(int, watched)) == sorted(map(int, watched))


def test_a_sasl_login_opens_only_its_user_s_znodes(tmp_path):
    def login(user, password):
        file = tmp_path / "jaas.conf"
        module = "org.apache.zookeeper.server.auth.DigestLoginModule"
        file.write_text(f'Client {{ {module} required username="{user}" password="{password}"; }};')
        return [f"-Djava.security.auth.login.config={file}", *SASL_OPTIONS]

    users = tmp_path / "users"
    users.mkdir()
    (users / "ann").write_bytes(b"secret\r\n")
    (users / "bob").write_bytes(b"other")
    with klamm_ensemble(tmp_path, "--sasl-users", users) as ensemble:
        zk_cli(ensemble, "create", "/own", "hidden", "auth::cdrwa", options=login("ann", "secret"))
        assert "hidden" in zk_cli(ensemble, "get", "/own", options=login("ann", "secret"))
        with pytest.raises(RuntimeError, match="Insufficient permission"):
            zk_cli(ensemble, "get", "/own", options=login("bob", "other"))
        for user, password in [("ann", "guess"), ("../users/ann", "secret")]:
            with pytest.raises(RuntimeError, match=r"AuthFailed|ConnectionLoss"):
                zk_cli(ensemble, "ls", "/", options=login(user, password))
