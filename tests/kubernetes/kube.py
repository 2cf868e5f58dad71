"""kubectl, bound to the one context that the caller named."""

import json
import os
import subprocess
import time
import uuid
from base64 import b64decode
from pathlib import Path

import yaml
from harness.klamm import resource

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/plaintext.yaml"
QUICKSTART = ROOT / "examples/quickstart.yaml"
# The resources of both examples.
COORD, EVENTS = "ensemble/coord", "brokercluster/events"
EVERYTHING = [COORD, EVENTS, "topic/orders", "consumergroup/billing"]
CONTEXT = os.environ["KLAMM_TEST_CONTEXT"]
# Generous, because it only matters when a test fails.
PATIENCE = 120


def run(*command, stdin=None, check=True):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0 or not check, f"{' '.join(command)}\n{done.stdout}{done.stderr}"
    return done


def eventually(attempt):
    """Repeats `attempt` until its assertions hold."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return attempt()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.3)


def rendered(*options):
    command = ["helm", "template", "klamm", str(ROOT / "charts/klamm"), "-n", "klamm-system"]
    return list(filter(None, yaml.safe_load_all(run(*command, *options).stdout)))


def example():
    return list(yaml.safe_load_all(EXAMPLE.read_text()))


def topic(name, **spec):
    return resource("Topic", name, clusterRef={"name": "events"}, **spec)


def group(name, **spec):
    return resource("ConsumerGroup", name, clusterRef={"name": "events"}, **spec)


def user(name, *access, **spec):
    return resource(
        "BrokerUser", name, **{"clusterRef": {"name": "events"}, "access": list(access), **spec}
    )


def condition(item, kind):
    conditions = item.get("status", {}).get("conditions", [])
    return next((condition for condition in conditions if condition["type"] == kind), {})


class Namespace:
    """A namespace that enforces the restricted Pod Security Standard."""

    def __init__(self, name=None):
        self.name = name or f"klamm-test-{uuid.uuid4().hex[:6]}"
        self.command = ["kubectl", "--context", CONTEXT, "--namespace", self.name]
        labels = {"pod-security.kubernetes.io/enforce": "restricted", "klamm.dev/test": "true"}
        metadata = {"name": self.name, "labels": labels}
        manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        self.kubectl("create", "-f-", stdin=json.dumps(manifest))
        eventually(lambda: self.get("serviceaccount/default"))

    def kubectl(self, *arguments, **options):
        return run(*self.command, *arguments, **options)

    def helm(self, *arguments):
        return run("helm", "--kube-context", CONTEXT, "--namespace", self.name, *arguments)

    def plugin(self, *arguments):
        """The command line, which finds `kubectl-klamm` on PATH."""
        return ["timeout", str(PATIENCE), "kubectl", "klamm", *arguments, *self.command[1:]]

    def klamm(self, *arguments, **options):
        return run(*self.plugin(*arguments), **options)

    def apply(self, *manifests, check=True):
        return self.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(manifests), check=check)

    def patch(self, name, check=True, **spec):
        return self.kubectl(
            "patch", name, "--type=merge", "-p", json.dumps({"spec": spec}), check=check
        )

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json").stdout)

    def items(self, kinds, *arguments):
        return self.get(kinds, *arguments)["items"]

    def secret(self, name):
        data = self.get("secret", name)["data"]
        return {key: b64decode(value).decode() for key, value in data.items()}

    def uids(self, kind, *arguments):
        metadata = [item["metadata"] for item in self.items(kind, *arguments)]
        return {each["name"]: each["uid"] for each in metadata}

    def await_item(self, name, check):
        """Watches `kind/name` until the assertions in `check` hold, and returns it."""
        kind, own = name.split("/")
        watch = ["get", kind, f"--field-selector=metadata.name={own}", "--watch"]
        command = ["timeout", str(PATIENCE), *self.command, *watch, "-o", r'jsonpath={@}{"\n"}']
        failure = AssertionError(f"{name} did not appear")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
            try:
                for item in map(json.loads, watcher.stdout):
                    try:
                        check(item)
                        return item
                    except AssertionError as error:
                        failure = error
            finally:
                watcher.terminate()
        raise failure

    def await_condition(self, name, kind, reason=None):
        """Returns the resource once the condition is true for its current generation."""

        def holds(item):
            found = condition(item, kind)
            assert item["status"]["observedGeneration"] == item["metadata"]["generation"]
            assert found.get("status") == "True", condition(item, "Ready")
            assert reason in (None, found["reason"]), found

        return self.await_item(name, holds)

    def await_ready(self, *names):
        return [self.await_condition(name, "Ready") for name in names][-1]

    def await_stalled(self, name, reason=None):
        return condition(self.await_condition(name, "Stalled", reason), "Stalled")["message"]

    def await_status(self, name, **wanted):
        def matches(item):
            status = item["status"]
            assert {field: status.get(field) for field in wanted} == wanted, status

        return self.await_item(name, matches)["status"]

    def await_replacement(self, pod, old_uid):
        def is_new_and_ready(item):
            assert item["metadata"]["uid"] != old_uid
            assert condition(item, "Ready").get("status") == "True"

        self.await_item(f"pod/{pod}", is_new_and_ready)

    def describe(self):
        """What a failed test should show."""
        commands = [
            ["get", "klamm,pods,pvc", "-o", "wide"],
            ["events", "--types=Warning"],
            ["logs", "-l", "app.kubernetes.io/name=klamm", "-c", "klamm", "--prefix", "--tail=60"],
        ]
        return "\n".join(self.kubectl(*command, check=False).stdout for command in commands)

    def delete(self, wait=False):
        self.kubectl("delete", "namespace", self.name, "--ignore-not-found", f"--wait={wait}")
