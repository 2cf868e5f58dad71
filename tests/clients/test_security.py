"""SCRAM, ACLs and quotas, set with Kafka's tools on the internal port."""

import socket
import struct
import time
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer
from harness.klamm import brokers_on, client_side
from harness.processes import HOST, PATIENCE, addresses, eventually
from stock import CLIENTS, sample, tool

pytestmark = pytest.mark.klamm_only
MECHANISMS = ["SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture(scope="module")
def inside(cluster, tmp_path_factory):
    coordinator = f"{addresses(cluster.coordinator_ports)}/scram"
    with brokers_on(
        tmp_path_factory.mktemp("scram"), coordinator, "--listener-auth=client=Scram"
    ) as inside:
        yield inside


def configure(inside, user, *change):
    return tool(inside, "ConfigCommand", "--user", user, *change)


def enrol(inside, user, topic):
    configure(
        inside,
        user,
        "--alter",
        "--add-config",
        ",".join(f"{it}=[password=secret]" for it in MECHANISMS),
    )
    tool(
        inside,
        "AclCommand",
        "--add",
        "--allow-principal",
        f"User:{user}",
        "--producer",
        "--topic",
        topic,
    )


def login(user, mechanism=MECHANISMS[1], password="secret"):
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": mechanism,
        "sasl.username": user,
        "sasl.password": password,
    }


def test_each_client_logs_in_with_each_mechanism_until_its_grant_goes(inside):
    topic, outside = inside.create_topic(partitions=1), client_side(inside)
    enrol(inside, "ann", topic)
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    jaas = f'sasl.jaas.config={module} required username="ann" password="secret";'
    for mechanism in MECHANISMS:
        settings = [f"{name}={value}" for name, value in login("ann", mechanism).items()]
        for name, more in [("kcat", []), ("librdkafka", []), ("java", [jaas])]:
            CLIENTS[name].produce(outside, topic, sample(range(5)), *settings, *more)
    assert inside.count_records(topic) == 30

    assert "SCRAM-SHA-512=iterations=4096" in configure(inside, "ann", "--describe")
    assert "operation=WRITE" in tool(inside, "AclCommand", "--list", "--topic", topic)
    tool(inside, "AclCommand", "--remove", "--force", "--topic", topic)
    with pytest.raises(RuntimeError, match="authorization failed"):
        CLIENTS["kcat"].produce(outside, topic, sample(range(5)), *settings)


def test_a_quota_slows_its_user_alone_and_a_removed_user_is_cut_off(inside):
    topic, throttled, errors = inside.create_topic(partitions=1), [], []
    producers = {}
    for user in ["slow", "free"]:
        enrol(inside, user, topic)
        reports = {
            "throttle_cb": lambda _, user=user: throttled.append(user),
            "error_cb": errors.append,
        }
        producers[user] = Producer(client_side(inside).client_config() | login(user) | reports)
    configure(inside, "slow", "--alter", "--add-config", "producer_byte_rate=100000")
    assert "producer_byte_rate=100000" in configure(inside, "slow", "--describe")
    for producer in producers.values():
        for _ in range(2):
            producer.produce(topic, b"x" * 100_000)
            assert producer.flush(PATIENCE) == 0
    assert set(throttled) == {"slow"} and not errors

    configure(inside, "free", "--alter", "--delete-config", MECHANISMS[1])
    producers["free"].produce(topic, b"late")
    eventually(
        "a refusal",
        lambda: producers["free"].poll(0.1) and any("wrong password" in it.str() for it in errors),
    )
    assert inside.count_records(topic) == 4


def test_a_stranger_may_neither_ask_nor_send_much(inside):
    metadata = struct.pack(">ihhihi", 14, 3, 0, 1, -1, 0)
    for request in [metadata, struct.pack(">i", 5000)]:
        with socket.create_connection((HOST, client_side(inside).ports[0]), timeout=5) as stream:
            stream.sendall(request)
            assert stream.recv(1) == b""


@pytest.mark.effortful
def test_strangers_are_limited_in_number_and_in_time(inside):
    with ExitStack() as stack:
        address, started = (HOST, client_side(inside).ports[0]), time.monotonic()
        crowd = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(513)]
        assert crowd[512].recv(1) == b"" and time.monotonic() - started < 9
        assert crowd[511].recv(1) == b"" and time.monotonic() - started > 10
