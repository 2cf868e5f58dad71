"""The operator beside bare Kubernetes. It runs inside kube-lab."""

import json
import subprocess
import threading
import time
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaError, Message, Producer
from drivers import Sample, Suite, seconds_for
from harness.klamm import resource
from harness.processes import eventually

QUICKSTART = Path(__file__).parents[1] / "examples/quickstart.yaml"
PARTITIONS = 6
TOPICS = 1000
LABELS = {"app": "bare"}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
BARE = {
    "apiVersion": "apps/v1",
    "kind": "StatefulSet",
    "metadata": {"name": "bare"},
    "spec": {
        "replicas": 3,
        "selector": {"matchLabels": LABELS},
        "template": {
            "metadata": {"labels": LABELS},
            "spec": {"containers": [{"name": "idle", "image": "localhost/pause:lab"}]},
        },
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}],
    },
}
NUMBERS = count()


def kubectl(*arguments: object, stdin: str = "") -> str:
    command = ["kubectl", *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def deploy(side: str, namespace: str) -> None:
    if side == "bare":
        kubectl("apply", "-n", namespace, "-f-", stdin=json.dumps(BARE))
        kubectl("rollout", "status", "-n", namespace, "statefulset/bare")
    else:
        kubectl("apply", "-n", namespace, "-f", QUICKSTART)
        kubectl("wait", "-n", namespace, "--for=condition=Ready", "--timeout=5m", "-f", QUICKSTART)


def quick_start(side: str) -> Sample:
    namespace = f"round-{next(NUMBERS)}"
    kubectl("create", "namespace", namespace)
    seconds = seconds_for(lambda: deploy(side, namespace))
    kubectl("delete", "namespace", namespace)
    return {"seconds": seconds}


def operator_pods() -> list[str]:
    return kubectl(
        "get", "pods", "-l", "app.kubernetes.io/component=operator", "-o", "name"
    ).split()


def operator_peak_mib() -> float:
    (pod,) = operator_pods()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"--identity={pod.removeprefix('pod/')}" in (process / "cmdline").read_text():
                return int((process / "status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    raise RuntimeError(f"{pod} has no process")


def scale_operator(replicas: int) -> None:
    kubectl("scale", "deployment/klamm-operator", f"--replicas={replicas}")
    kubectl("rollout", "status", "deployment/klamm-operator")
    eventually("the old pod to go", lambda: len(operator_pods()) == replicas)


def await_ready(listing: str) -> None:
    """With a watch, since listing again and again would take the API server from the operator."""
    command, ready = ["kubectl", "get", "--raw", f"{listing}&watch=1&resourceVersion=0"], set[str]()
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with subprocess.Popen([*command, "--request-timeout=1m"], stdout=subprocess.PIPE) as watch:
            events = map(json.loads, watch.stdout or [])
            for topic in (it["object"] for it in events if it["type"] != "ERROR"):
                conditions = topic.get("status", {}).get("conditions", [])
                if ("Ready", "True") in ((it["type"], it["status"]) for it in conditions):
                    ready.add(topic["metadata"]["name"])
                if len(ready) == TOPICS:
                    return watch.terminate()
    raise RuntimeError(f"only {len(ready)} Topics are Ready")


def many_topics(side: str) -> Sample:
    spec = {"clusterRef": {"name": "events"}, "partitions": 1}
    topics = [resource("Topic", f"topic-{next(NUMBERS)}", **spec) for _ in range(TOPICS)]
    for topic in topics:
        topic["metadata"]["labels"] = LABELS
    listing = "/apis/klamm.dev/v1alpha1/namespaces/default/topics?labelSelector=app%3Dbare"

    scale_operator(int(side != "bare"))
    started = time.monotonic()
    kubectl("apply", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": topics}))
    if side != "bare":
        await_ready(listing)
    sample = {"seconds": time.monotonic() - started}
    if side != "bare":
        sample["MiB"] = operator_peak_mib()
    kubectl("delete", "--raw", listing)
    eventually("no topics", lambda: not json.loads(kubectl("get", "--raw", listing))["items"])
    scale_operator(1)
    return sample


def roll(side: str) -> Sample:
    if side == "bare":
        kubectl("rollout", "restart", "statefulset/bare")
        return {"seconds": seconds_for(lambda: kubectl("rollout", "status", "statefulset/bare"))}
    writer = Writer()
    writer.start()
    eventually("the first writes", lambda: len(writer.acknowledged) == PARTITIONS)
    started, patch = time.monotonic(), json.dumps({"spec": {"restartedAt": str(time.time())}})
    kubectl("patch", "brokercluster/events", "--type=merge", "-p", patch)
    kubectl("wait", "--for=condition=Ready", "--timeout=5m", "brokercluster/events")
    seconds = time.monotonic() - started
    time.sleep(2)  # The last leaders have only just returned.
    writer.is_done = True
    if writer.failures:
        raise RuntimeError(f"{writer.failures} sends failed")
    return {"seconds": seconds, "pause": writer.longest_pause(started)}


class Writer(threading.Thread):
    """Sends to every partition every 10 ms, with librdkafka's defaults and idempotence."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        secret = json.loads(kubectl("get", "secret/events-admin", "-o", "json"))["data"]
        lines = b64decode(secret["librdkafka.properties"]).decode().splitlines()
        settings: dict[str, Any] = dict(line.split("=", 1) for line in lines)
        del settings["ssl.ca.location"]
        settings["ssl.ca.pem"] = b64decode(secret["ca.crt"]).decode()
        self.producer = Producer(settings | {"enable.idempotence": True, "log_level": 2})
        self.acknowledged: dict[int | None, list[float]] = defaultdict(list)
        self.failures, self.is_done = 0, False

    def run(self) -> None:
        while not self.is_done:
            for partition in range(PARTITIONS):
                self.producer.produce(
                    "orders", b"x" * 100, partition=partition, on_delivery=self.note
                )
            self.producer.poll(0)
            time.sleep(0.01)

    def note(self, error: KafkaError | None, message: Message) -> None:
        self.failures += error is not None
        self.acknowledged[message.partition()].append(time.monotonic())

    def longest_pause(self, since: float) -> float:
        now = time.monotonic()
        times = [
            [since, *(t for t in each if t > since), now] for each in self.acknowledged.values()
        ]
        return max(later - earlier for each in times for earlier, later in pairwise(each))


@contextmanager
def suite(_: Path) -> Iterator[Suite]:
    sides = ["bare", "klamm"]
    for side in sides:
        deploy(side, "default")
    yield {
        "quick start": (sides, quick_start),
        "roll": (sides, roll),
        "1,000 Topics": (sides, many_topics),
    }
