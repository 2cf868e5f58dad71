"""Processes, ports and waiting."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# Generous, because it only matters when something is broken.
PATIENCE = 180
HOST = "127.0.0.1"
PORT_BLOCK = 10
# A short-lived JVM starts sooner without the optimizing compiler.
QUICK_JVM = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
# No server is left behind, even if this process is killed.
ENDS_WITH_US = ("setpriv", "--pdeathsig", "KILL")


def eventually[T](what: str, attempt: Callable[[], T | None]) -> T:
    """Retries until `attempt` returns something true."""
    deadline = time.monotonic() + PATIENCE
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s for {what}")
        time.sleep(0.05)
    return result


@contextmanager
def claim_ports() -> Iterator[range]:
    """Free consecutive ports. They lie below those that the kernel gives to outgoing connections,
    so they stay free while a server restarts. Holding the port before them marks them as taken."""
    for marker in range(10_000, 20_000, PORT_BLOCK):
        ports = range(marker + 1, marker + PORT_BLOCK)
        try:
            claim = socket.create_server((HOST, marker))
        except OSError:
            continue
        with claim:
            if all(is_free(port) for port in ports):
                yield ports
                return
    raise RuntimeError("no free ports from 10000 to 19999")


def is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server((HOST, port)):
        return True
    return False


def addresses(ports: Sequence[int]) -> str:
    return ",".join(f"{HOST}:{port}" for port in ports)


def java(main: str, *args: object, options: Sequence[str] = QUICK_JVM) -> list[str]:
    """A command line for a class, or a source file, that uses the Apache jars."""
    return ["java", *options, "-cp", os.environ["PEER_CLASSPATH"], main, *map(str, args)]


def run(command: Sequence[object], stdin: str = "") -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=PATIENCE)
    if done.returncode != 0:
        raise RuntimeError(f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


class Process:
    """A background process whose output is appended to `log`."""

    def __init__(self, log: Path, command: Sequence[object]) -> None:
        self.log = log
        self.command = [str(word) for word in command]
        self.start()

    def start(self) -> None:
        self.started = time.monotonic()
        with self.log.open("ab") as output:
            self.child = subprocess.Popen(
                [*ENDS_WITH_US, *self.command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def output(self) -> str:
        """What it has printed. It must still be running."""
        text = self.log.read_text(errors="replace")
        if self.child.poll() is not None:
            raise RuntimeError(f"{self.command} exited with {self.child.returncode}:\n{text}")
        return text

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def stop(self) -> None:
        self.child.terminate()
        self.child.wait(PATIENCE)
