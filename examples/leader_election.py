"""Stands for election with kazoo's recipe, and leads until SIGTERM.

python leader_election.py 127.0.0.1:2181 NAME

A leader that is cut off learns that its session is lost only once it reconnects, and another may
lead by then. Work that must never overlap should pause while the state is SUSPENDED.
"""

import os
import signal
import sys

from kazoo.client import KazooClient


def lead() -> None:
    print("elected", flush=True)
    signal.pause()


def step_down(*_: object) -> None:
    """Closing the session tells the next in line at once."""
    client.remove_listener(notice)
    client.stop()
    os._exit(0)


def notice(state: str) -> None:
    """Once the session is lost, another may lead."""
    if state == "LOST":
        os._exit(1)


client = KazooClient(sys.argv[1], timeout=4)
client.start()
client.add_listener(notice)
signal.signal(signal.SIGTERM, step_down)
client.Election("/election", sys.argv[2]).run(lead)
