"""Requests by hand, where a stock client would cost too much or refuse."""

import socket
import struct

from harness.processes import HOST

SESSION_MS = 30_000


def text(value):
    return struct.pack(">i", len(value)) + value


CONNECT = struct.pack(">iqiq", 0, 0, SESSION_MS, 0) + text(bytes(16))
OPEN_ACL = struct.pack(">ii", 1, 31) + text(b"world") + text(b"anyone")


def exchange(connection, request):
    connection.sendall(text(request))
    return connection.recv(
        int.from_bytes(connection.recv(4, socket.MSG_WAITALL)), socket.MSG_WAITALL
    )


def open_session(port, number):
    """With an ephemeral znode. Each of kazoo's would take three threads."""
    connection = socket.create_connection((HOST, port))
    exchange(connection, CONNECT)
    create = struct.pack(">ii", 1, 1) + text(b"/sessions/%d" % number) + text(b"") + OPEN_ACL
    assert exchange(connection, create + struct.pack(">i", 1))[12:16] == bytes(4)
    return connection
