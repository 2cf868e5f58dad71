"""Six servers, each with a network namespace and a small disk of its own.

This process must have its own network and mount namespaces too.
"""

import os
import signal
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.klamm import command
from harness.processes import Process, eventually, run

SUBNET = "10.99.0"
NOBODY = "02:00:00:00:00:99"
BROKER_HOSTS = [f"{SUBNET}.{10 + n}" for n in range(3)]
COORDINATOR_HOSTS = [f"{SUBNET}.{20 + n}" for n in range(3)]
BOOTSTRAP = ",".join(f"{host}:9092" for host in BROKER_HOSTS)
ENSEMBLE = ",".join(f"{host}:2181" for host in COORDINATOR_HOSTS)


def ip(words, inside=()):
    run([*inside, "ip", *words.split()])


class Node:
    def __init__(self, stack, folder, role, number, host, options):
        self.name, self.host = f"{role}-{number}", host
        self.port = {"broker": 9092, "coordinator": 2181}[role]
        holder = ["unshare", "--net", "sh", "-c", "echo ready && exec sleep infinity"]
        holder = Process(folder / f"{self.name}.net", holder)
        stack.callback(holder.kill)
        eventually("a namespace", holder.output)
        self.inside = ["nsenter", "--net", "--target", holder.child.pid]
        ip(f"link add {self.name} master hub up type veth peer eth0 netns {holder.child.pid}")
        for words in [f"address add {host}/24 dev eth0", "link set eth0 up", "link set lo up"]:
            ip(words, self.inside)

        self.disk = folder / self.name
        self.disk.mkdir()
        run(["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", self.disk])
        options |= {"--id": number, "--data-dir": self.disk / "data"}
        self.process = Process(folder / f"{self.name}.log", [*self.inside, *command(role, options)])
        stack.callback(self.process.kill)

    @contextmanager
    def killed(self):
        self.process.kill()
        yield
        self.process.start()
        # Without room a server cannot start, and the next fault may take it all.
        eventually(self.name, self.is_listening)

    def is_listening(self):
        self.process.output()
        with suppress(OSError), socket.create_connection((self.host, self.port), 1):
            return True
        return False

    @contextmanager
    def frozen(self):
        self.process.child.send_signal(signal.SIGSTOP)
        yield
        self.process.child.send_signal(signal.SIGCONT)

    @contextmanager
    def unheard_by(self, hosts):
        """Its packets for them vanish, while theirs arrive."""
        for host in hosts:
            ip(f"neighbour replace {host} lladdr {NOBODY} dev eth0", self.inside)
        yield
        for host in hosts:
            ip(f"neighbour delete {host} dev eth0", self.inside)

    @contextmanager
    def full(self):
        with suppress(OSError), (self.disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))
        yield
        (self.disk / "filler").unlink()

    def usage(self):
        process, disk = Path(f"/proc/{self.process.child.pid}"), os.statvfs(self.disk)
        pages = int((process / "statm").read_text().split()[1])
        return {
            "memory MiB": pages * os.sysconf("SC_PAGESIZE") >> 20,
            "descriptors": len(os.listdir(process / "fd")),
            "disk MiB": (disk.f_blocks - disk.f_bfree) * disk.f_frsize >> 20,
        }


def start_nodes(stack, folder):
    """Returns the brokers and the coordinators."""
    for words in [
        "link set lo up",
        "link add hub up type bridge",
        f"address add {SUBNET}.1/24 dev hub",
    ]:
        ip(words)
    members = ",".join(f"{n}={host}:2888" for n, host in enumerate(COORDINATOR_HOSTS))

    def coordinator(number, host):
        options = {"--listen": f"{host}:2181", "--peer-listen": f"{host}:2888", "--found": members}
        return Node(stack, folder, "coordinator", number, host, options)

    def broker(number, host):
        options = {"--listener": f"client={host}:9092", "--internal-listen": f"{host}:9091"}
        options |= {"--coordinator": ENSEMBLE, "--cluster-size": len(BROKER_HOSTS)}
        options |= {"--set": "replica.lag.time.max.ms=3000"}
        return Node(stack, folder, "broker", number, host, options)

    coordinators = [coordinator(*it) for it in enumerate(COORDINATOR_HOSTS)]
    return [broker(*it) for it in enumerate(BROKER_HOSTS)], coordinators
