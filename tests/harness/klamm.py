"""Klamm, from the binary in $KLAMM_BIN."""

import json
import os
import shutil
import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from .apache import apache_zookeeper
from .cluster import BROKERS, RESTART_DELAY, Cluster
from .ensemble import COORDINATORS, Ensemble
from .processes import HOST, Process, claim_ports, eventually


def resource(kind: str, name: str, **spec: object) -> dict[str, Any]:
    return {
        "apiVersion": "klamm.dev/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


class Dev(Cluster):
    """`klamm dev` with three brokers and three coordinators, which it restarts by itself."""

    def __init__(self, folder: Path, ports: range, settings: Mapping[str, str]) -> None:
        super().__init__(ports[:3], brokers=[])
        self.coordinator_ports = ports[3:6]
        self.data = folder / "data"
        self.manifests = folder / "manifests.yaml"
        self.resources = [
            resource("CoordinatorEnsemble", "coord", replicas=len(COORDINATORS)),
            resource(
                "BrokerCluster",
                "events",
                replicas=len(BROKERS),
                coordinatorRef={"name": "coord"},
                listeners=[{"name": "plain", "port": 9092, "tls": False, "authentication": "None"}],
                config=dict(settings),
            ),
        ]
        self.save()

    def save(self) -> None:
        draft = self.manifests.with_suffix(".new")
        draft.write_text(yaml.safe_dump_all(self.resources))
        draft.replace(self.manifests)

    def apply(self, kind: str, name: str, **spec: object) -> None:
        self.resources.append(resource(kind, name, clusterRef={"name": "events"}, **spec))
        self.save()

    def status(self, kind: str, name: str) -> dict[str, Any]:
        for item in json.loads((self.data / "status.json").read_text())["items"]:
            if (item["kind"], item["metadata"]["name"]) == (kind, name):
                return dict(item.get("status", {}))
        return {}

    def pids(self) -> list[int]:
        return [read_pid(file) for file in self.data.glob("*.pid")]

    def crash_brokers(self, ids: Iterable[int]) -> None:
        crash([self.data / f"events-broker-{broker}.pid" for broker in ids])

    def crash_coordinator(self, member: int) -> None:
        crash([self.data / f"coord-coordinator-{member}.pid"])

    def crash_everything(self) -> None:
        files = list(self.data.glob("*.pid"))
        assert len(files) == len(BROKERS) + len(COORDINATORS), files
        crash(files)


def read_pid(file: Path) -> int:
    return int(file.read_text())


def crash(pid_files: Sequence[Path]) -> None:
    victims = {file: read_pid(file) for file in pid_files}
    for pid in victims.values():
        os.kill(pid, signal.SIGKILL)

    def have_restarted() -> bool:
        with suppress(FileNotFoundError):
            return all(read_pid(file) != pid for file, pid in victims.items())
        return False

    eventually("klamm dev to start them again", have_restarted)


@contextmanager
def klamm_dev(folder: Path, settings: Mapping[str, str] | None = None) -> Iterator[Dev]:
    with claim_ports() as ports:
        dev = Dev(folder, ports, settings or {})
        options = {
            "-f": dev.manifests,
            "--data-dir": dev.data,
            "--port": dev.ports[0],
            "--coordinator-port": dev.coordinator_ports[0],
            "--restart-delay": f"{RESTART_DELAY}s",
        }
        process = Process(folder / "dev.log", command("dev", options))
        try:
            eventually(
                "klamm dev to be ready",
                lambda: any(line.startswith("ready") for line in process.output().splitlines()),
            )
            yield dev
        finally:
            process.stop()


@contextmanager
def brokers_on(
    folder: Path, coordinator: str, *more: object, tls: Path | None = None
) -> Iterator[Cluster]:
    """`klamm broker` processes. The cluster is reached through the internal ports. `tls` is as for
    `apache_kafka`."""
    with claim_ports() as ports, ExitStack() as stack:
        brokers = []
        for broker in BROKERS:
            options = {
                "--id": broker,
                "--data-dir": folder / f"broker-{broker}",
                "--coordinator": coordinator,
                "--listener": f"client={HOST}:{ports[broker]}",
                "--internal-listen": f"{HOST}:{ports[3 + broker]}",
                "--cluster-size": len(BROKERS),
            }
            log = folder / f"broker-{broker}.log"
            secure = [f"--listener=tls={HOST}:{ports[6 + broker]}", f"--listener-tls=tls={tls}"]
            words = [*command("broker", options), *more, *(secure if tls else [])]
            brokers.append(Process(log, words))
            stack.callback(brokers[-1].kill)
        cluster = Cluster(ports[3:6], brokers)
        cluster.await_brokers()
        yield cluster


class Coordinators(Ensemble):
    """`klamm coordinator` processes."""

    def __init__(self, folder: Path, ports: range, more: Sequence[object]) -> None:
        self.peers = [f"{HOST}:{port}" for port in ports[3:6]]
        self.folders = [folder / f"coordinator-{n}" for n in COORDINATORS]
        members = []
        for n, data in enumerate(self.folders):
            options = {
                "--id": n,
                "--data-dir": data,
                "--listen": f"{HOST}:{ports[n]}",
                "--peer-listen": self.peers[n],
                "--found": ",".join(f"{n}={peer}" for n, peer in enumerate(self.peers)),
            }
            members.append(
                Process(data.with_suffix(".log"), [*command("coordinator", options), *more])
            )
        super().__init__(ports[:3], members)

    def start_anew(self) -> None:
        for member, folder in zip(self.members, self.folders, strict=True):
            member.kill()
            shutil.rmtree(folder)
        for member in self.members:
            member.start()
        self.await_serving()


@contextmanager
def klamm_ensemble(folder: Path, *more: object) -> Iterator[Coordinators]:
    with claim_ports() as ports, ExitStack() as stack:
        ensemble = Coordinators(folder, ports, more)
        for member in ensemble.members:
            stack.callback(member.kill)
        ensemble.await_serving()
        yield ensemble


def client_side(cluster: Cluster) -> Cluster:
    """What `brokers_on` yielded, as its clients reach it."""
    return Cluster([port - 3 for port in cluster.ports], cluster.brokers)


@contextmanager
def klamm_on_zookeeper(folder: Path) -> Iterator[Cluster]:
    with apache_zookeeper(folder) as zookeeper, brokers_on(folder, f"{zookeeper}/klamm") as cluster:
        yield client_side(cluster)


def command(role: str, options: Mapping[str, object]) -> list[object]:
    return [os.environ["KLAMM_BIN"], role, *(word for pair in options.items() for word in pair)]
