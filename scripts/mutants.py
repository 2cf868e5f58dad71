#!/usr/bin/env python3
"""Breaks a copy of the code in one way after another, and expects the simulation to notice.

Each mutant replaces one expression, when $MUTANT names it, so that one build serves them all.
With --check, it only makes sure that each change still applies.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SEEDS = "0..3000"
TEST = ["cargo", "test", "--profile", "simulation", "--lib", "no_seed_breaks_a_guarantee"]
SWITCH = """static MUTANT: std::sync::LazyLock<String> =
    std::sync::LazyLock::new(|| std::env::var("MUTANT").unwrap());"""


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str
    right: str
    wrong: str

    def apply(self, root: Path) -> str:
        text = (root / "src/broker" / self.file).read_text()
        if text.count(self.right) != 1:
            sys.exit(f"{self.name}: {self.file} does not have {self.right!r} once")
        is_chosen = f'*crate::MUTANT == "{self.name}"'
        return text.replace(
            self.right, f"(if {is_chosen} {{ {self.wrong} }} else {{ {self.right} }})"
        )


MUTANTS = [
    Mutant("acknowledge before the sync", "journal/driver.rs", "writer.sync()?", ""),
    Mutant(
        "retire the journal before syncing the segments",
        "replica/upkeep.rs",
        "!full.is_empty() && replica.relies_on_journal()",
        "false",
    ),
    Mutant(
        "truncate to the high watermark",
        "replica/state/following.rs",
        "leaders.end.min(self.log.history().epochs.end_of(leaders.epoch, self.log.end()).end)",
        "leaders.end.min(self.high_watermark)",
    ),
    Mutant(
        "skip the check of a follower's epoch",
        "replica/state/mod.rs",
        "shared.epoch < last || shared.end < follower.end",
        "false",
    ),
    Mutant(
        "commit without a follower that is joining the ISR",
        "replica/leader.rs",
        "follower.in_sync || self.is_joining(follower.id)",
        "follower.in_sync",
    ),
    Mutant(
        "grant a permit that leaves too few in sync",
        "controller/permits.rs",
        "state.isr.len() > settings.min_isr(state.replication_factor())",
        "state.isr.len() >= settings.min_isr(state.replication_factor())",
    ),
    Mutant(
        "trust a wiped disk",
        "controller/brokers.rs",
        "before.directory != member.directory",
        "false",
    ),
    Mutant(
        "trust cached writes after a crash", "controller/brokers.rs", "partition.distrust(id)", ""
    ),
    Mutant(
        "append a retried batch again",
        "log/producers.rs",
        "Some(earlier.placed)",
        "None",
    ),
    Mutant(
        "take a commit from an earlier generation",
        "group/classic/mod.rs",
        "generation != self.generation",
        "generation.0 > self.generation.0",
    ),
    Mutant(
        "write markers before the verdict is committed",
        "transaction/shard.rs",
        "self.outbox.send(ticket, Ok(Reply::Decisions(decisions)), now)",
        "self.outbox.send_now(ticket, Ok(Reply::Decisions(decisions)))",
    ),
]


def is_caught(mutant: Mutant, copy: Path) -> bool:
    environment = os.environ | {"MUTANT": mutant.name, "KLAMM_SEEDS": SEEDS, "RUST_BACKTRACE": "0"}
    done = subprocess.run(TEST, cwd=copy, env=environment, capture_output=True, text=True)
    finding = re.search(r"panicked at .*\n(.{0,100})(?s:.*)KLAMM_SEEDS=(\d+)", done.stdout)
    if finding:
        print(f"{mutant.name}: caught by seed {finding[2]}: {finding[1]}", flush=True)
    else:
        print(f"{mutant.name}: NOT CAUGHT", done.stderr if done.returncode else "", flush=True)
    return finding is not None


def main() -> None:
    for mutant in MUTANTS:
        mutant.apply(ROOT)
    if sys.argv[1:] == ["--check"]:
        return
    copy = ROOT / "target/mutants"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("target", ".git"), dirs_exist_ok=True)
    for mutant in MUTANTS:
        (copy / "src/broker" / mutant.file).write_text(mutant.apply(copy))
    (copy / "src/lib.rs").write_text((ROOT / "src/lib.rs").read_text() + SWITCH)
    subprocess.run([*TEST, "--no-run"], cwd=copy, check=True)
    missed = [mutant for mutant in MUTANTS if not is_caught(mutant, copy)]
    sys.exit(len(missed))


if __name__ == "__main__":
    main()
