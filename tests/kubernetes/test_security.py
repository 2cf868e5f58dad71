"""The quick start, as its owner, its tenants and strangers meet it."""

import socket
import ssl
import struct
from pathlib import Path
from subprocess import PIPE, Popen

import pytest
from harness.processes import java

from .kcat import Client, assert_history, record
from .kube import EVENTS, eventually, run, topic, user

OWN_HOST = "own.example"
API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 1, -1)
HELLOS = {2181: b"ruok", 2182: b"ruok", 2888: struct.pack(">ibb", 2, 1, 0)}


def save(namespace, secret, folder):
    """As mounting it would."""
    (folder := folder / secret).mkdir()
    for key, value in namespace.secret(secret).items():
        (folder / key).write_text(value)
    return folder


def kcat(folder, *arguments, **options):
    return run(
        "env", "-C", str(folder), "kcat", "-F", "librdkafka.properties", *arguments, **options
    )


def console(tool, folder, *arguments, stdin=None):
    """Kafka's console tools insist on the address, though the file has it too."""
    given = [
        "--bootstrap-server",
        (folder / "bootstrap").read_text(),
        "--command-config",
        folder / "client.properties",
    ]
    return run(*java(f"org.apache.kafka.tools.{tool}", *given, *arguments), stdin=stdin).stdout


@pytest.fixture(scope="module")
def outside(secure, admin, tmp_path_factory):
    """A tenant's certificate for a NodePort, once the cluster also has a listener of its own."""
    folder = tmp_path_factory.mktemp("outside")
    files = ["-keyout", str(folder / "own.key"), "-out", str(folder / "own.crt")]
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        f"/CN={OWN_HOST}",
        *files,
    )
    listeners = [
        {"name": "client", "port": 9092},
        {"name": "outside", "port": 9094, "type": "NodePort", "authentication": "MutualTLS"},
        {"name": "own", "port": 9095, "certificateSecret": "own"},
    ]
    secure.patch(EVENTS, listeners=listeners)
    secure.await_condition(EVENTS, "Reconciling", "WaitingForSecret")
    secure.kubectl("create", "secret", "tls", "own", "--key", files[1], "--cert", files[3])
    access = [{"topic": "outside", "allow": ["Produce", "Consume"]}, {"group": "outside"}]
    secure.apply(topic("outside"), user("tenant", *access, authentication="MutualTLS"))
    status = secure.await_ready("topic/outside", EVENTS)["status"]
    assert [it["name"] for it in status["listeners"]] == ["client", "outside", "own"]

    def is_current():
        assert secure.secret("tenant")["bootstrap"] == status["listeners"][1]["bootstrapServers"]

    eventually(is_current)
    secure.await_ready("brokeruser/tenant")
    return save(secure, "tenant", folder)


@pytest.mark.lab_only
def test_kcat_and_java_work_straight_from_the_admin_secret(secure, admin, tmp_path):
    admin.write("orders", range(100))
    reading = ["--topic", "orders", "--group", "billing", "--max-messages", 100]
    lines = console("consumer.ConsoleConsumer", save(secure, "events-admin", tmp_path), *reading)
    assert sorted(map(int, lines.split())) == list(range(100))


@pytest.mark.lab_only
def test_a_node_port_works_from_outside_with_a_certificate(secure, outside):
    nodes = {it["address"] for node in secure.items("nodes") for it in node["status"]["addresses"]}
    listed = [
        line.split()[3]
        for line in kcat(outside, "-L").stdout.splitlines()
        if line.startswith("  broker ")
    ]
    assert len(listed) == 3 and {it.split(":")[0] for it in listed} <= nodes
    console("ConsoleProducer", outside, "--topic", "outside", stdin="".join(map(record, range(50))))
    assert_history(kcat(outside, "-C", "-e", "-t", "outside").stdout.split(), 50)
    assert "authorization failed" in kcat(outside, "-C", "-e", "-t", "orders", check=False).stderr


def answers(host, port, tls, certificate=None):
    """Whether the port says anything in its own protocol."""
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate / "tls.crt", certificate / "tls.key")
    with socket.create_connection((host, port), timeout=20) as plain:
        try:
            with context.wrap_socket(plain) if tls else plain as stream:
                stream.sendall(HELLOS.get(port, API_VERSIONS))
                # A TLS alert starts with 0x15.
                return stream.recv(1) not in (b"", b"\x15")
        except ssl.SSLError, ConnectionError:
            return False


@pytest.mark.lab_only
def test_each_port_admits_only_its_own_certificates(secure, outside, tmp_path):
    members = ["events-broker-internal", "events-broker-coordinator", "coord-coordinator-internal"]
    names = ["coord-client", *(f"{name}-tls" for name in members)]
    certificates = {name: save(secure, name, tmp_path) for name in names} | {"tenant": outside}
    admitted = {
        2181: {"coord-client"},
        2182: {"events-broker-coordinator-tls", "coord-coordinator-internal-tls"},
        2888: {"coord-coordinator-internal-tls"},
        9090: {"events-broker-internal-tls"},
        9094: {"tenant"},
    }
    pods = secure.items("pods", "-l", "app.kubernetes.io/name=klamm")
    assert len(pods) == 6
    for pod in pods:
        host = pod["status"]["podIP"]
        ports = pod["spec"]["containers"][0]["ports"]
        for port in (it["containerPort"] for it in ports if it["name"] != "health"):
            assert not answers(host, port, tls=False)
            if port in admitted:
                assert not answers(host, port, tls=True)
                assert {
                    name for name, it in certificates.items() if answers(host, port, True, it)
                } == admitted[port]
                continue
            options = [
                "-b",
                f"{host}:{port}",
                "-L",
                "-m",
                "2",
                "-X",
                "enable.ssl.certificate.verification=false",
            ]
            wrong = [
                "security.protocol=SASL_SSL",
                "sasl.mechanism=SCRAM-SHA-256",
                "sasl.username=admin",
                "sasl.password=x",
            ]
            for settings, words in [(wrong, "wrong password"), (["security.protocol=SSL"], "")]:
                done = run("kcat", *options, *(f"-X{it}" for it in settings), check=False)
                assert done.returncode != 0 and words in done.stderr and not done.stdout
        if "klamm.dev/cluster" in pod["metadata"]["labels"]:
            assert (
                ssl.get_server_certificate((host, 9095))
                == Path(outside.parent / "own.crt").read_text()
            )


def test_a_team_gets_its_prefix_and_loses_a_grant_on_an_open_connection(secure, admin, fresh):
    def apply(*access):
        fresh.apply(user("app", *access, clusterRef=cluster))

    def has_said(words):
        assert any(words in line for line in consumer.said), consumer.said

    def has_read():
        assert consumer.printed

    cluster, own = (
        {"name": "events", "namespace": secure.name},
        {"topic": "shop.*", "allow": ["Consume"]},
    )
    apply(own)
    assert "allowedNamespaces" in fresh.await_stalled("brokeruser/app", "NotAllowed")
    secure.patch(EVENTS, allowedNamespaces=[{"name": fresh.name, "prefix": "shop."}])
    apply(own, {"group": "*"})
    assert "spec.access[1].group" in fresh.await_stalled("brokeruser/app", "NotAllowed")
    assert not fresh.uids("secrets")

    apply(own)
    orders = topic("shop.orders")
    orders["spec"]["clusterRef"] = cluster
    fresh.apply(orders)
    assert (
        fresh.await_ready("topic/shop.orders", "brokeruser/app")["status"]["principal"]
        == f"User:{fresh.name}/app"
    )
    app = Client(fresh, "app", secret="app")
    assert list(app.partitions()) == ["shop.orders"]
    admin.write("shop.orders", [0])
    consumer = app.start("-C", "-u", "-t", "shop.orders")
    try:
        eventually(has_read)
        apply()
        eventually(lambda: has_said("authorization failed"))
    finally:
        consumer.stop()

    def is_unknown():
        assert "wrong password" in fresh.kubectl(*app.kcat, "-L", "-m", "1", check=False).stderr

    fresh.kubectl("delete", "brokeruser/app", "--cascade=orphan")
    eventually(is_unknown)


def test_someone_elses_secret_is_left_alone(secure, admin):
    secure.kubectl("create", "secret", "generic", "mine", "--from-literal=a=b")
    secure.apply(user("mine"), user("events-admin"))
    for name in ["mine", "events-admin"]:
        assert f"Secret {name}" in secure.await_stalled(f"brokeruser/{name}", "NameTaken")
    assert (
        secure.secret("mine") == {"a": "b"} and secure.secret("events-admin")["username"] == "admin"
    )
    secure.kubectl("delete", "brokeruser/mine", "brokeruser/events-admin")


def test_no_password_or_key_shows_outside_secrets(operator, secure, admin):
    shown = secure.kubectl("get", "klamm,pods,services,events", "-o", "yaml").stdout
    for namespace in [operator, secure]:
        shown += namespace.kubectl("logs", "-l", "app.kubernetes.io/name=klamm", "--tail=-1").stdout
    secrets = [secure.secret(name) for name in secure.uids("secrets")]
    hidden = [it["password"] for it in secrets if "password" in it]
    hidden += [it["tls.key"].splitlines()[2] for it in secrets if "tls.key" in it]
    assert len(hidden) > 10 and not any(it in shown for it in hidden)


@pytest.mark.lab_only
def test_a_stock_client_uses_the_ensemble_s_secret_and_a_sasl_login(secure, admin, tmp_path):
    secure.kubectl("create", "secret", "generic", "logins", "--from-literal=ann=secret")
    secure.patch("ensemble/coord", saslUsersSecret="logins")
    secure.await_ready("ensemble/coord")
    folder, jaas = save(secure, "coord-client", tmp_path), tmp_path / "jaas.conf"
    module = "org.apache.zookeeper.server.auth.DigestLoginModule"
    jaas.write_text(f'Client {{ {module} required username="ann" password="secret"; }};')
    settings = {
        "clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty",
        "client.secure": "true",
        "ssl.keyStore.location": folder / "keystore.pem",
        "ssl.trustStore.location": folder / "ca.crt",
        "ssl.trustStore.type": "PEM",
        "fips-mode": "false",
        "sasl.client.canonicalize.hostname": "false",
    }
    options = [f"-Dzookeeper.{name}={value}" for name, value in settings.items()]
    options.append(f"-Djava.security.auth.login.config={jaas}")
    server = f"coord-client.{secure.name}.svc:2181"
    command = java("org.apache.zookeeper.ZooKeeperMain", "-server", server, options=options)
    with Popen(["timeout", "60", *command], stdin=PIPE, stdout=PIPE, text=True) as shell:
        # Over Netty, a request does not wait for the login.
        assert any("SaslAuthenticated" in line for line in shell.stdout)
        said, _ = shell.communicate("whoami\nquit\n")
    assert {"sasl: ann", "x509: CN=coord-client"} <= set(said.splitlines())
