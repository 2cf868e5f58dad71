"""The clients that put load on a server, and what that load costs it."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness.processes import ENDS_WITH_US, run

# The JVMs are warm once their compilers take less than this much of a core.
COMPILING = 0.15

# The figures of one run, by name.
Sample = dict[str, float]
# For each experiment, each side's samples.
Results = dict[str, dict[str, list[Sample]]]
# Runs once on the side that it is given.
Experiment = Callable[[str], Sample]
# Each experiment with its sides.
Suite = dict[str, tuple[Sequence[str], Experiment]]


class Jvm:
    """It outlives the runs, so that the clients are warm."""

    def __init__(self, launcher: subprocess.Popen[str]) -> None:
        assert launcher.stdin and launcher.stdout
        self.commands, self.output = launcher.stdin, launcher.stdout

    def run(self, main: str, *args: object, copies: int = 1) -> list[str]:
        print(copies, main, *args, file=self.commands, flush=True)
        lines: list[str] = []
        for line in self.output:
            if line == "finished\n":
                return lines
            lines.append(line.strip())
        raise RuntimeError(f"{main} failed: {lines}")

    def figure(self, main: str, *args: object) -> float:
        return float(self.run(main, *args)[-1])


@contextmanager
def warm_jvm() -> Iterator[Jvm]:
    with TemporaryDirectory() as classes:
        path = f"{classes}:{os.environ['PEER_CLASSPATH']}"
        run(["javac", "-cp", path, "-d", classes, *Path(__file__).parent.glob("java/*.java")])
        options, pipe = ["-Xms3G", "-Xmx3G", "-XX:+UseParallelGC"], subprocess.PIPE
        command = [*ENDS_WITH_US, "java", *options, "-cp", path, "Launcher"]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as launcher:
            try:
                yield Jvm(launcher)
            finally:
                launcher.kill()


def klamm_bench(*words: object) -> list[dict[str, Any]]:
    lines = run([os.environ["KLAMM_BIN"], "bench", *words, "--json"]).splitlines()
    return [json.loads(line) for line in lines]


def usage(pids: Sequence[int]) -> tuple[float, float]:
    """The processes' CPU seconds so far, user and system, and their resident MiB."""
    ticks = pages = 0
    for pid in pids:
        # Fields 14, 15 and 24 of proc_pid_stat(5); the command's name, field 2, may hold spaces.
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
        pages += int(fields[21])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def metered(pids: Sequence[int], work: Callable[[], dict[str, Any]]) -> Sample:
    """`work` reports as `klamm bench` does."""
    # Otherwise this run would pay for writing back what an earlier one left in the page cache.
    os.sync()
    before, _ = usage(pids)
    report = work()
    after, resident = usage(pids)
    return {
        "rate": report["perSecond"],
        "per CPU-second": report["count"] / (after - before),
        "MiB": resident,
        **report.get("millis", {}),
    }


def seconds_for(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started
