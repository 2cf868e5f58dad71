"""Record batches as a broker stores them, which no client library shows."""

import socket
import struct
from dataclasses import dataclass

from harness.processes import HOST, PATIENCE

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
PRODUCE, FETCH = 0, 1


@dataclass
class Batch:
    raw: bytes
    base_offset: int
    codec: str
    producer_id: int
    base_sequence: int
    count: int


def text(value):
    return struct.pack(">h", len(value)) + value.encode()


def first_partition_of(topic):
    return struct.pack(">i", 1) + text(topic) + struct.pack(">ii", 1, 0)


def ask_leader(cluster, topic, api, version, body):
    """Returns the reply from just after the topic's name and the partition's number."""
    port = cluster.ports[cluster.await_in_sync(topic)[0].leader]
    request = struct.pack(">hhi", api, version, 0) + text("batches") + body
    with socket.create_connection((HOST, port), PATIENCE) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as replies:
            reply = replies.read(int.from_bytes(replies.read(4)))
    return reply.split(first_partition_of(topic), 1)[1]


def stored_batches(cluster, topic):
    """Those of partition 0. Version 10 of Fetch is the first that may carry zstd."""
    limit, header = 1 << 24, struct.Struct(">hqqqii")
    batches, position, end = [], 0, 1
    while position < end:
        body = struct.pack(">iiiibii", -1, 0, 0, limit, 0, 0, -1) + first_partition_of(topic)
        body += struct.pack(">iqqii", -1, position, -1, limit, 0)
        reply = ask_leader(cluster, topic, FETCH, 10, body)
        error, end, *_, length = header.unpack_from(reply)
        assert error == 0
        records = reply[header.size :][:length]
        while records:
            offset, size, flags, last, *producer = struct.unpack_from(">qi9xhi16xq2xii", records)
            batches.append(Batch(records[: 12 + size], offset, CODECS[flags & 7], *producer))
            records, position = records[12 + size :], offset + last + 1
    return batches


def send_again(cluster, topic, batch):
    """Does what a producer does when a reply is lost. Returns the error code and the offset."""
    unplaced = bytes(8) + batch.raw[8:]
    body = struct.pack(">hhi", -1, -1, 30_000) + first_partition_of(topic)
    body += struct.pack(">i", len(unplaced)) + unplaced
    return struct.unpack_from(">hq", ask_leader(cluster, topic, PRODUCE, 7, body))
