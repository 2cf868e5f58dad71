"""The README's first screen, on other ports."""

import os

import pytest
from harness.processes import Process, claim_ports, eventually, run
from harness.readme import command_in_readme


@pytest.mark.klamm_only
def test_a_record_goes_in_and_out(tmp_path):
    with claim_ports() as ports:
        words = command_in_readme("cargo run").split(" -- ")[1].split()
        places = ["--port", ports[0], "--coordinator-port", ports[3], "--data-dir", tmp_path / "d"]
        dev = Process(tmp_path / "dev.log", [os.environ["KLAMM_BIN"], *words, *places])
        try:
            eventually("klamm dev to be ready", lambda: "\nready" in f"\n{dev.output()}")
            script = " && ".join(map(command_in_readme, ["echo hello", "kcat -b"]))
            assert run(["sh", "-c", script.replace("9092", str(ports[0]))]) == "hello\n"
        finally:
            dev.stop()
