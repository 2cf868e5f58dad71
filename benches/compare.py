"""Runs one suite on Klamm and on its peer in turn, and adds the samples to a file."""

import argparse
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import coordinators
import kubernetes
import lifecycle
import traffic
from drivers import COMPILING, Experiment, Results, Sample

SUITES = {
    "traffic": traffic.suite,
    "coordinator": coordinators.suite,
    "start": lifecycle.starts,
    "faults": lifecycle.faults,
    "kubernetes": kubernetes.suite,
}
# The other experiments start their servers anew, or wait on timers.
WARMED = {"traffic", "coordinator"}
NEVER_WARM = {"failover", "million znodes", "consumer rebalance"}
MAX_WARM_UP_SECONDS = 150


def compiler_seconds() -> float:
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    total = 0
    for thread in (it for child in children for it in Path(f"/proc/{child}/task").iterdir()):
        with suppress(OSError):
            if "CompilerThre" in (thread / "comm").read_text():
                total += int((thread / "schedstat").read_text().split()[0])
    return total / 1e9


def run(stage: str, experiment: Experiment, side: str) -> Sample:
    started, before = time.monotonic(), compiler_seconds()
    sample = experiment(side)
    sample["compiling"] = max(0, compiler_seconds() - before) / (time.monotonic() - started)
    figures = ", ".join(f"{key} {value:,.2f}" for key, value in sample.items())
    print(time.strftime("%X"), f"{stage}, {side}: {figures}", file=sys.stderr)
    return sample


def warm_up(name: str, experiment: Experiment, side: str) -> None:
    deadline = time.monotonic() + MAX_WARM_UP_SECONDS
    while time.monotonic() < deadline:
        if run(f"{name}, warm-up", experiment, side)["compiling"] < COMPILING:
            return


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench.sh SUITE", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--only", nargs="+", metavar="EXPERIMENT")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--data-dir", default="/var/tmp", help="a folder on the disk to measure")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    file: Path = arguments.results
    results: Results = json.loads(file.read_text()) if file.exists() else {}
    with (
        TemporaryDirectory(prefix="klamm-bench-", dir=arguments.data_dir) as folder,
        SUITES[arguments.suite](Path(folder)) as suite,
    ):
        if unknown := set(arguments.only or []) - set(suite):
            sys.exit(f"no experiment is named {unknown}; there are {list(suite)}")
        for name in arguments.only or suite:
            sides, experiment = suite[name]
            if arguments.suite in WARMED and name not in NEVER_WARM:
                warm_up(name, experiment, sides[0])
            results[name] = {side: [] for side in sides}
            for number in range(1, arguments.rounds + 1):
                for side in sides if number % 2 else reversed(sides):
                    results[name][side].append(run(f"{name}, round {number}", experiment, side))
            file.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
