"""ZooKeeper clients that read and write a few znodes, for a check of linearizability."""

import itertools
import json
import os
import random
import time

from harness.processes import PATIENCE, run
from harness.sessions import zookeeper_session
from kazoo.exceptions import BadVersionError, KazooException
from kazoo.handlers.threading import KazooTimeoutError

# The search grows with the writes in doubt, so the clients keep moving to a new znode.
SECONDS_PER_ZNODE = 3
ZNODES_AHEAD = 200
TIMEOUT = 5


def check_linearizable(history):
    return run([os.environ["LINEARIZABLE"]], json.dumps(history)).strip()


class Registers:
    def __init__(self, hosts, seconds):
        self.history, self.values = [], itertools.count(1)
        self.count = seconds // SECONDS_PER_ZNODE + ZNODES_AHEAD
        with zookeeper_session(hosts, TIMEOUT) as client:
            for result in [client.create_async(f"/r{n}", b"0") for n in range(self.count)]:
                result.get(PATIENCE)
        self.began = time.monotonic()

    def use(self, hosts, stop):
        version = 0
        with zookeeper_session(hosts, TIMEOUT) as client:
            while not stop.wait(0.03):
                number = int(time.monotonic() - self.began) // SECONDS_PER_ZNODE % self.count
                kind = random.choice(["read", "write"])
                op = {"path": f"/r{number}", "kind": kind, "start": time.monotonic_ns()}
                try:
                    version = (
                        self.read(client, op) if kind == "read" else self.write(client, op, version)
                    )
                    op |= {"outcome": "ok", "version": version}
                except BadVersionError:
                    op["outcome"] = "refused"
                except KazooException, KazooTimeoutError:
                    op["outcome"] = "unknown"
                    stop.wait(1)
                if kind == "write" or op["outcome"] == "ok":
                    self.history.append(op | {"end": time.monotonic_ns()})

    def read(self, client, op):
        synced_in = client.client_id
        client.sync_async(op["path"]).get(TIMEOUT)
        data, stat = client.get_async(op["path"]).get(TIMEOUT)
        if synced_in is None or client.client_id != synced_in:
            raise KazooException("the sync was in another session")
        op["value"] = int(data)
        return stat.version

    def write(self, client, op, last_seen):
        op |= {"value": next(self.values), "requires": random.choice([-1, last_seen])}
        written = client.set_async(op["path"], str(op["value"]).encode(), op["requires"])
        return written.get(TIMEOUT).version
