"""The stock kcat, run in a pod."""

import json
import re
import subprocess
import threading
from collections import defaultdict
from itertools import zip_longest

KEYS = 30
TOOLS = {
    "name": "tools",
    "image": "localhost/klamm-tools:dev",
    "args": ["infinity"],
    "securityContext": {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}
PRODUCE = ["-P", "-K:", "-X", "enable.idempotence=true", "-X", "acks=all"]


def record(number):
    return f"{number % KEYS}:{number}\n"


def assert_history(lines, count):
    """Each key has exactly the records that were sent for it, in order."""
    seen = defaultdict(list)
    for line in lines:
        key, number = map(int, line.split(":"))
        seen[key].append(number)
    for key in range(KEYS):
        pairs = zip_longest(range(key, count, KEYS), seen.pop(key, []))
        wrong = [pair for pair in pairs if pair[0] != pair[1]]
        assert not wrong, f"key {key} has these pairs of wanted and found: {wrong[:5]}"
    assert not seen, seen


class Client:
    def __init__(self, namespace, pod, secret=None):
        self.namespace, self.pod = namespace, pod
        spec = {"containers": [TOOLS], "terminationGracePeriodSeconds": 1}
        target = ["-b", "events-bootstrap:9092"]
        if secret:
            mount = {"name": "credentials", "mountPath": "/credentials"}
            spec["containers"] = [TOOLS | {"volumeMounts": [mount], "workingDir": "/credentials"}]
            spec["volumes"] = [{"name": "credentials", "secret": {"secretName": secret}}]
            target = ["-F", "librdkafka.properties"]
        namespace.apply(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod}, "spec": spec}
        )
        namespace.await_replacement(pod, None)
        self.kcat = ["exec", "-i", pod, "--", "kcat", *target]

    def run(self, *arguments, stdin=""):
        return self.namespace.kubectl(*self.kcat, *arguments, stdin=stdin).stdout

    def start(self, *arguments):
        return Running([*self.namespace.command, *self.kcat, *arguments])

    def write(self, topic, numbers):
        self.run(*PRODUCE, "-t", topic, stdin="".join(map(record, numbers)))

    def read(self, topic):
        return self.run("-C", "-e", "-K:", "-t", topic).splitlines()

    def read_as(self, group, topic):
        """Starts where the group's offsets are, and commits where it ends."""
        return self.run("-e", "-K:", "-G", group, topic).splitlines()

    def partitions(self):
        topics = json.loads(self.run("-L", "-J"))["topics"]
        return {topic["topic"]: topic["partitions"] for topic in topics}

    def delete(self):
        self.namespace.kubectl("delete", "pod", self.pod, "--wait=false")


class Running:
    """A kcat in the background, with what it has printed, and said on stderr."""

    def __init__(self, command):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        self.printed, self.said = [], []
        self.readers = [
            threading.Thread(target=lines.extend, args=[stream])
            for lines, stream in [
                (self.printed, self.process.stdout),
                (self.said, self.process.stderr),
            ]
        ]
        for reader in self.readers:
            reader.start()

    def assignment(self):
        """The partitions that its last rebalance left it with."""
        last = [line for line in self.said if "rebalanced" in line][-1:]
        assert last and "assigned:" in last[0], self.said[-5:]
        return [int(number) for number in re.findall(r"\[(\d+)\]", last[0])]

    def stop(self):
        self.process.kill()
        self.process.wait()
        for reader in self.readers:
            reader.join()
