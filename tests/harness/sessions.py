"""A kazoo client that outlasts restarts and elections."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kazoo.client import KazooClient  # type: ignore[import-untyped]

from .processes import PATIENCE


@contextmanager
def zookeeper_session(hosts: str, timeout: float = 30) -> Iterator[Any]:
    patient = {"max_tries": -1, "delay": 0.05, "backoff": 1}
    client = KazooClient(hosts, timeout=timeout, connection_retry=patient, command_retry=patient)
    client.start(PATIENCE)
    try:
        yield client
    finally:
        client.stop()
        client.close()
