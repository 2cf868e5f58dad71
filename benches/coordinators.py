"""Three members of each kind of ensemble."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from drivers import Jvm, Sample, Suite, klamm_bench, metered, usage, warm_jvm
from harness.apache import apache_ensemble
from harness.ensemble import Ensemble
from harness.klamm import klamm_ensemble
from harness.processes import addresses

SIDES = {"zookeeper": apache_ensemble, "klamm": klamm_ensemble}
ZNODES = 1_000_000


def pids(ensemble: Ensemble) -> list[int]:
    return [member.child.pid for member in ensemble.members]


def followers(ensemble: Ensemble) -> str:
    """A lone client connects to one of these, so that its place is the same on both sides."""
    modes = zip(ensemble.ports, ensemble.modes(), strict=True)
    return addresses([port for port, mode in modes if mode == "follower"])


def failover(jvm: Jvm, ensemble: Ensemble) -> Sample:
    leader = ensemble.members[ensemble.modes().index("leader")]
    seconds = jvm.figure("ZooKeeperWork", "pause", followers(ensemble), "KILL", leader.child.pid)
    leader.kill()
    leader.start()
    ensemble.await_serving()
    return {"seconds": seconds}


def million(folder: Path, jvm: Jvm, side: str) -> Sample:
    with TemporaryDirectory(dir=folder) as own, SIDES[side](Path(own)) as ensemble:
        if (count := jvm.figure("ZooKeeperWork", "fill", ensemble.hosts, ZNODES)) != ZNODES:
            raise RuntimeError(f"{side} has {count} znodes")
        return {"MiB": usage(pids(ensemble))[1]}


@contextmanager
def suite(folder: Path) -> Iterator[Suite]:
    with apache_ensemble(folder) as theirs, klamm_ensemble(folder) as ours, warm_jvm() as jvm:
        both, sides = {"zookeeper": theirs, "klamm": ours}, list(SIDES)

        def generate(words: str, side: str) -> Sample:
            hosts = followers(both[side]) if "--sessions=1" in words.split() else both[side].hosts
            command = ["znodes", *words.split(), "--connect", hosts, "--duration=3s"]
            return metered(pids(both[side]), lambda: klamm_bench(*command)[0])

        def java(work: str, side: str) -> Sample:
            return {"rate": jvm.figure("ZooKeeperWork", work, followers(both[side]))}

        yield {
            "writes": (sides, partial(generate, "write")),
            "writes, Java": (sides, partial(java, "write")),
            "reads": (sides, partial(generate, "read")),
            "reads, Java": (sides, partial(java, "read")),
            "serial writes": (sides, partial(generate, "write --sessions=1 --in-flight=1")),
            "watchers": (sides, partial(generate, "watch --sessions=10000")),
            "failover": (sides, lambda side: failover(jvm, both[side])),
            "million znodes": (sides, partial(million, folder, jvm)),
        }
