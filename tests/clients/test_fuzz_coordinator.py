"""Garbled frames and files, at a coordinator whose memory is capped."""

import random
import resource
import shutil
import socket
import struct
import tarfile
from contextlib import suppress

import pytest
from harness.processes import HOST, eventually
from harness.sessions import zookeeper_session
from lone import FIXTURES, lone_cluster
from sockets import CONNECT, OPEN_ACL, exchange, text

pytestmark = pytest.mark.klamm_only

ADDRESS_SPACE = 4 << 30
EDGES = [b"\0", b"\1", b"\xff" * 4, b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"/", b"\xff" * 9 + b"\1"]


def ints(*values):
    return struct.pack(f">{len(values)}i", *values)


def valid_requests(path):
    path, paths = text(path), ints(1) + text(path)
    create, write = path + text(b"data") + OPEN_ACL + ints(0), path + text(b"data") + ints(-1)
    multi = ints(1) + b"\0" + ints(-1) + create + ints(5) + b"\0" + ints(-1) + write
    sasl = b'username="ann",realm="r",nonce="n",nc=00000001,cnonce="c",digest-uri="u",response=0'
    bodies = {op: path + b"\1" for op in [3, 4, 6, 8, 9, 12, 103, 104, 107]}
    bodies |= {op: create for op in [1, 15, 19]} | {
        op: path + ints(1) for op in [2, 13, 17, 18, 106]
    }
    bodies |= {5: write, 7: path + OPEN_ACL + ints(-1), 21: create[:-4] + ints(5, 0, 1000)}
    bodies |= {14: multi + ints(-1) + b"\1" + ints(-1), 102: text(sasl)}
    bodies |= {100: ints(0) + text(b"digest") + text(b"ann:secret")}
    bodies |= {101: ints(0, 0) + paths * 3, 105: ints(0, 0) + paths * 5}
    return [ints(1, op) + body for op, body in bodies.items()]


def garble(chance, data):
    at, edge = chance.randrange(len(data)), chance.choice(EDGES)
    flipped = bytes([data[at] ^ 1 << chance.randrange(8)])
    rests = [b"", edge + data[at:], edge + data[at + len(edge) :], flipped + data[at + 1 :]]
    return data[:at] + chance.choice(rests)


def converse(port, *frames):
    """Returns once the member has hung up, which it must when there is no more to read."""
    with socket.create_connection((HOST, port), 30) as connection, suppress(ConnectionError):
        for frame in frames[:-1]:
            exchange(connection, frame)
        connection.sendall(text(frames[-1]))
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        while connection.recv(1 << 16):
            pass


def test_no_frame_stops_a_member(tmp_path, pytestconfig):
    chance = random.Random(1)
    with lone_cluster(tmp_path) as lone:
        lone.await_brokers(count=1)
        resource.prlimit(lone.coordinator.child.pid, resource.RLIMIT_AS, (ADDRESS_SPACE,) * 2)
        clients, peers = (int(it.split(":")[1]) for it in [lone.coordinator_address, lone.peer])
        for _ in range(500 * pytestconfig.getoption("effort")):
            request = chance.choice(valid_requests(chance.choice([b"/a", b"/a/b", b"/c"])))
            converse(clients, CONNECT, garble(chance, request))
            converse(clients, garble(chance, CONNECT))
            # The version, and a kind of call with small values.
            converse(peers, bytes([1, chance.randrange(9), *chance.choices(range(3), k=24)]))
        with zookeeper_session(lone.coordinator_address) as client:
            assert client.create("/after") == "/after"


def test_a_garbled_file_opens_or_is_refused_by_name(tmp_path, pytestconfig):
    chance = random.Random(1)
    for n in range(5 * pytestconfig.getoption("effort")):
        folder = tmp_path / "data"
        with tarfile.open(max(FIXTURES.glob("*.tar.xz"))) as archive:
            archive.extractall(folder, filter="data")
        file = chance.choice(sorted((folder / "coordinator").iterdir()))
        whole = file.read_bytes()
        split = chance.choice([min(len(whole), 200), len(whole)])
        file.write_bytes(garble(chance, whole[:split]) + whole[split:])
        with lone_cluster(folder) as lone:
            member = lone.coordinator
            eventually(
                f"round {n}", lambda it=member: it.child.poll() or "serving" in it.log.read_text()
            )
            assert member.child.poll() in (None, 1)
            assert member.child.poll() is None or str(file) in member.log.read_text()
        shutil.rmtree(folder)
