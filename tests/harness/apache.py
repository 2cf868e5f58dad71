"""Apache Kafka and Apache ZooKeeper, from the jars in $PEER_CLASSPATH."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .cluster import BROKERS, Cluster
from .ensemble import COORDINATORS, Ensemble
from .processes import HOST, QUICK_JVM, Process, claim_ports, java, run

# What Kafka's own start script passes.
KAFKA_JVM = (
    "-server",
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
)
PROTOCOLS = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL"
KAFKA_CLUSTER_ID = "a2xhbW0tcGVlci1rYWZrYQ"


def write_properties(file: Path, properties: Mapping[str, object]) -> Path:
    file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    return file


@contextmanager
def apache_kafka(
    folder: Path,
    settings: Mapping[str, str] | None = None,
    tls: Path | None = None,
    jvm: Sequence[str] = KAFKA_JVM,
) -> Iterator[Cluster]:
    """Three KRaft nodes, each a broker and a controller. With a folder of tls.key and tls.crt, each
    also takes TLS, six ports higher."""
    with claim_ports() as ports, ExitStack() as stack:

        def prepare(node: int) -> Path:
            client, controller = (f"{HOST}:{port}" for port in (ports[node], ports[3 + node]))
            properties = {
                "node.id": node,
                "process.roles": "broker,controller",
                "listeners": f"PLAINTEXT://{client},CONTROLLER://{controller}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{n}@{HOST}:{ports[3 + n]}" for n in BROKERS),
                "log.dirs": folder / f"kafka-{node}",
                "min.insync.replicas": 2,
                **(settings or {}),
            }
            if tls:
                keys = folder / f"kafka-{node}.pem"
                keys.write_text((tls / "tls.key").read_text() + (tls / "tls.crt").read_text())
                properties |= {
                    "listeners": f"{properties['listeners']},SSL://{HOST}:{ports[6 + node]}",
                    "listener.security.protocol.map": PROTOCOLS,
                    "ssl.keystore.type": "PEM",
                    "ssl.keystore.location": keys,
                }
            file = write_properties(folder / f"kafka-{node}.properties", properties)
            run(java("kafka.tools.StorageTool", "format", "-t", KAFKA_CLUSTER_ID, "-c", file))
            return file

        with ThreadPoolExecutor() as pool:
            files = list(pool.map(prepare, BROKERS))
        nodes = []
        for file in files:
            nodes.append(Process(file.with_suffix(".log"), java("kafka.Kafka", file, options=jvm)))
            stack.callback(nodes[-1].kill)
        cluster = Cluster(ports[:3], nodes)
        cluster.await_brokers()
        yield cluster


@contextmanager
def apache_zookeeper(folder: Path) -> Iterator[str]:
    """One server. Yields its address, which may not be listening yet."""
    with claim_ports() as ports:
        properties = {
            "tickTime": 2000,
            "dataDir": folder / "zookeeper",
            "clientPortAddress": HOST,
            "clientPort": ports[0],
            "admin.enableServer": "false",
        }
        file = write_properties(folder / "zoo.cfg", properties)
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        server = Process(
            folder / "zookeeper.log",
            java(main, file, options=(*QUICK_JVM, "-Dzookeeper.extendedTypesEnabled=true")),
        )
        try:
            yield f"{HOST}:{ports[0]}"
        finally:
            server.kill()


@contextmanager
def apache_ensemble(folder: Path) -> Iterator[Ensemble]:
    """With the settings of ZooKeeper's sample file and start script."""
    with claim_ports() as ports, ExitStack() as stack:
        peers = {f"server.{n}": f"{HOST}:{ports[3 + n]}:{ports[6 + n]}" for n in COORDINATORS}
        members = []
        for n in COORDINATORS:
            data = folder / f"zookeeper-{n}"
            data.mkdir()
            (data / "myid").write_text(str(n))
            properties = {
                "tickTime": 2000,
                "initLimit": 10,
                "syncLimit": 5,
                "dataDir": data,
                "clientPortAddress": HOST,
                "clientPort": ports[n],
                "maxClientCnxns": 0,
                "admin.enableServer": "false",
            }
            file = write_properties(data.with_suffix(".cfg"), properties | peers)
            main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
            members.append(
                Process(data.with_suffix(".log"), java(main, file, options=["-Xmx1000m"]))
            )
            stack.callback(members[-1].kill)
        ensemble = Ensemble(ports[:3], members)
        ensemble.await_serving()
        yield ensemble
