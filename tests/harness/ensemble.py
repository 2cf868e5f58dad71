"""What every ensemble offers, whoever implements it."""

import re
import socket
from collections.abc import Sequence
from contextlib import suppress

from .processes import HOST, Process, addresses, eventually

COORDINATORS = range(3)


class Ensemble:
    """Three members, numbered from 0, in processes of our own."""

    def __init__(self, ports: Sequence[int], members: Sequence[Process]) -> None:
        self.ports, self.hosts, self.members = ports, addresses(ports), members

    def modes(self) -> list[str | None]:
        def mode(port: int) -> str | None:
            with suppress(OSError), socket.create_connection((HOST, port)) as connection:
                connection.sendall(b"srvr")
                found = re.search(r"Mode: (\w+)", connection.makefile().read())
                return found[1] if found else None
            return None

        return list(map(mode, self.ports))

    def await_serving(self) -> None:
        eventually("every member to serve", lambda: all(self.modes()))
