"""Each stated limit, from both sides, at servers whose memory is capped.

The limits on groups, transactions, watches and paths are tried in the Rust tests.
"""

import re
import resource
import socket
import struct
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from confluent_kafka import KafkaError, Producer
from harness.processes import HOST, PATIENCE, eventually
from harness.sessions import zookeeper_session
from kazoo.exceptions import AuthFailedError, ConnectionLoss, InvalidACLError
from kazoo.security import make_acl
from lone import lone_cluster
from sockets import exchange, open_session, text
from stock import java_wire

pytestmark = pytest.mark.klamm_only

MIB = 1 << 20
# The allocator reserves address space that it does not use, so the peak is checked too.
ADDRESS_SPACE, PEAK_BYTES = 6144 * MIB, 1024 * MIB
INVALID_PARTITIONS, INVALID_REQUEST, POLICY_VIOLATION, INVALID_PATTERN = 37, 42, 44, 128


@pytest.fixture
def lone(tmp_path, request):
    def ask(api, version, port=None, **body):
        call = {"port": port or cluster.ports[0], "api": api, "version": version, "body": body}
        return wire(call)

    with java_wire() as wire, lone_cluster(tmp_path) as cluster:
        servers = [cluster.brokers[0], cluster.coordinator]
        for server in servers:
            resource.prlimit(server.child.pid, resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
        cluster.await_brokers(count=1)
        cluster.send, start = ask, time.monotonic()
        yield cluster
        cluster.await_brokers(count=1)
        statuses = [Path(f"/proc/{server.child.pid}/status").read_text() for server in servers]
        peaks = [int(re.search(r"VmHWM:\s+(\d+)", status)[1]) >> 10 for status in statuses]
        print(f"{request.node.name}: {time.monotonic() - start:.1f} s, peaks of {peaks} MiB")
        assert max(peaks) * MIB < PEAK_BYTES


def create(lone, name, partitions, **settings):
    configs = [{"name": key.replace("_", "."), "value": value} for key, value in settings.items()]
    topic = {
        "name": name,
        "num_partitions": partitions,
        "replication_factor": 1,
        "configs": configs,
    }
    return lone.send("CREATE_TOPICS", 7, topics=[topic], timeout_ms=120_000)["topics"][0][
        "error_code"
    ]


def produce(lone, size, codec="none"):
    settings = {"message.max.bytes": 200 * MIB, "compression.type": codec, "retries": 0}
    producer, errors = Producer(lone.client_config() | settings), []
    producer.produce("t", bytes(size), on_delivery=lambda error, _: errors.append(error))
    producer.flush(PATIENCE)
    return errors[0] and errors[0].code()


def is_closed(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def test_batches_and_fetches(lone):
    assert create(lone, "t", 1, max_message_bytes=str(64 * MIB + 1)) != 0
    assert create(lone, "t", 1, max_message_bytes=str(64 * MIB)) == 0
    assert [produce(lone, size * MIB) for size in [30, 30, 63]] == [None] * 3
    assert produce(lone, 65 * MIB) == KafkaError.MSG_SIZE_TOO_LARGE
    assert produce(lone, 127 * MIB, "zstd") is None
    assert produce(lone, 129 * MIB, "zstd") is not None

    everything = 2**31 - 1
    fetch = struct.pack(">hhih", 1, 4, 0, -1) + struct.pack(">iiiibi", -1, 0, 0, everything, 0, 1)
    fetch += struct.pack(">h1siiqi", 1, b"t", 1, 0, 0, everything)
    with socket.create_connection((HOST, lone.ports[0])) as connection:
        assert len(exchange(connection, fetch)) // MIB == 30


def test_partitions_in_one_request(lone):
    def produce_to(count):
        batch = {"time": 0, "values": ["v"]}
        data = [
            {"name": "t", "partition_data": [{"index": n, "records": batch} for n in range(count)]}
        ]
        return lone.send("PRODUCE", 9, acks=1, timeout_ms=60_000, topic_data=data)

    def session_for(count):
        topics = [{"topic": "t", "partitions": [{"partition": n} for n in range(count)]}]
        return lone.send("FETCH", 11, replica_id=-1, topics=topics)["session_id"]

    assert create(lone, "t", 1) == 0
    assert len(produce_to(99_999)["responses"][0]["partition_responses"]) == 99_999
    assert produce_to(100_001) == "closed"
    assert session_for(50_000) != 0
    assert session_for(50_001) == 0


@pytest.mark.effortful
def test_partitions_in_a_cluster(lone):
    assert create(lone, "t", 200_001) in (INVALID_PARTITIONS, POLICY_VIOLATION)
    assert create(lone, "t", 200_000) == 0
    assert create(lone, "more", 1) in (INVALID_PARTITIONS, POLICY_VIOLATION)
    lone.delete_topic("t")
    assert create(lone, "more", 1) == 0


def test_names_and_patterns(lone):
    def init(length):
        body = {"producer_id": -1, "producer_epoch": -1, "transaction_timeout_ms": 1000}
        return lone.send("INIT_PRODUCER_ID", 4, transactional_id="t" * length, **body)["error_code"]

    def search(pattern):
        body = {"transactional_id_pattern": pattern, "duration_filter": -1}
        return lone.send("LIST_TRANSACTIONS", 2, **body)["error_code"]

    lone.send("FIND_COORDINATOR", 3, key="t", key_type=1)
    eventually("a coordinator", lambda: init(1024) == 0 and search("t" * (16 << 10)) == 0)
    assert init(1025) == INVALID_REQUEST
    assert [search("t" * (1 + (16 << 10))), search("(t{1000}){1000}")] == [INVALID_PATTERN] * 2


@pytest.mark.effortful
def test_acls(lone):
    def grant(user, names):
        acl = {"resource_type": 2, "resource_pattern_type": 3, "operation": 3, "permission_type": 3}
        acl |= {"principal": f"User:{user}", "host": "*"}
        creations = [acl | {"resource_name": str(name)} for name in names]
        results = lone.send("CREATE_ACLS", 3, lone.internal_port, creations=creations)["results"]
        return {result["error_code"] for result in results}

    assert grant(0, range(10_000)) == {0}
    assert grant(0, ["more"]) == {POLICY_VIOLATION}
    assert [grant(user, range(10_000)) for user in range(1, 20)] == [{0}] * 19
    assert grant("another", ["more"]) == {POLICY_VIOLATION}


def test_requests_that_never_finish_arriving(lone):
    with ExitStack() as stack:
        for _ in range(12):
            connection = stack.enter_context(socket.create_connection((HOST, lone.ports[0]), 0.5))
            with suppress(TimeoutError):
                connection.sendall(struct.pack(">i", 100 * MIB) + bytes(99 * MIB))
        assert create(lone, "t", 1) == 0
    for api, version, size in [(3, 0, 4 * MIB), (11, 0, 16 * MIB)]:
        with socket.create_connection((HOST, lone.ports[0])) as connection:
            connection.sendall(text(struct.pack(">hh", api, version) + bytes(size)))
            assert is_closed(connection)
        eventually(
            "the reason", lambda it=size: f"over the limit of {it}" in lone.brokers[0].output()
        )


def test_more_connections_than_file_descriptors(lone):
    resource.prlimit(lone.brokers[0].child.pid, resource.RLIMIT_NOFILE, (200, 200))
    assert create(lone, "t", 1) == 0
    with ExitStack() as stack:
        crowd = [socket.create_connection((HOST, lone.ports[0])) for _ in range(250)]
        assert is_closed([stack.enter_context(connection) for connection in crowd][-1])
        assert "too many file descriptors" in lone.brokers[0].output()
        # It has to write a file for this.
        assert create(lone, "another", 1) == 0
    assert produce(lone, 1) is None


@pytest.mark.effortful
def test_a_client_that_idles_or_never_reads(lone):
    assert create(lone, "t", 1) == 0
    empty = text(struct.pack(">hhihhhii", 0, 3, 0, -1, -1, 1, 1000, 0))
    address = (HOST, lone.ports[0])
    with socket.create_connection(address, 2) as deaf, pytest.raises(TimeoutError):
        while True:
            deaf.sendall(empty * 10_000)
    with socket.create_connection(address, 700) as idler:
        started = time.monotonic()
        assert is_closed(idler) and time.monotonic() - started > 590


def test_znodes(lone):
    def acl(count):
        return [make_acl("digest", f"{n}:x", read=True) for n in range(count)]

    with zookeeper_session(lone.coordinator_address) as client:
        client.create("/sessions", bytes(1_048_000))
        client.create("/a", acl=acl(1024))
        with pytest.raises(InvalidACLError):
            client.create("/b", acl=acl(1025))
        with pytest.raises(ConnectionLoss):
            client.create("/c", bytes(MIB))

    port = int(lone.coordinator_address.split(":")[1])
    read = text(b"/sessions") + b"\0"
    with open_session(port, 0) as connection:
        for count, code in [(16, 0), (17, -8)]:
            reads = (struct.pack(">i?i", 4, False, -1) + read) * count
            reply = exchange(
                connection, struct.pack(">ii", 2, 22) + reads + struct.pack(">i?i", -1, True, -1)
            )
            assert struct.unpack_from(">i", reply, 12) == (code,)
        # 5 GB of replies, which it never reads.
        connection.sendall(text(struct.pack(">ii", 3, 4) + read) * 5000)
        with zookeeper_session(lone.coordinator_address) as client:
            assert client.exists("/sessions")
            assert all(client.add_auth("digest", f"{n}:x") for n in range(16))
            with pytest.raises(AuthFailedError):
                client.add_auth("digest", "more:x")
