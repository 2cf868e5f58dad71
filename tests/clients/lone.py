"""One broker on one coordinator, in a folder that may hold their data already."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.cluster import Cluster
from harness.klamm import command
from harness.processes import HOST, Process, claim_ports

FIXTURES = Path(__file__).parents[1] / "fixtures"
# A fixture only gets older.
FOREVER = ["offsets.retention.minutes", "transactional.id.expiration.ms"]


@contextmanager
def lone_cluster(folder):
    with claim_ports() as ports, ExitStack() as stack:
        client, internal, zookeeper, peer = (f"{HOST}:{port}" for port in ports[:4])

        def start(role, options, *more):
            options |= {"--id": 0, "--data-dir": folder / role}
            process = Process(folder / f"{role}.log", [*command(role, options), *more])
            stack.callback(process.kill)
            return process

        coordinator = start(
            "coordinator", {"--listen": zookeeper, "--peer-listen": peer, "--found": f"0={peer}"}
        )
        options = {
            "--coordinator": zookeeper,
            "--listener": f"client={client}",
            "--internal-listen": internal,
        }
        settings = [f"--set={name}={2**31 - 1}" for name in FOREVER]
        cluster = Cluster(ports[:1], [start("broker", options, *settings)])
        cluster.coordinator, cluster.coordinator_address, cluster.peer = (
            coordinator,
            zookeeper,
            peer,
        )
        cluster.internal_port = ports[1]
        yield cluster
