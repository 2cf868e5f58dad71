"""The same requests go to Apache Kafka and to Klamm, and the answers must agree."""

import json

import pytest
from harness.klamm import brokers_on, client_side, klamm_ensemble
from harness.processes import eventually
from scenarios import SCENARIOS
from stock import java_wire

pytestmark = pytest.mark.klamm_only

# Two clusters cannot agree on these.
ARBITRARY = {
    *("error_message", "brokers", "cluster_id", "controller_id", "node_id", "host", "port"),
    *("topic_id", "producer_id", "member_id", "leader", "session_id", "last_timestamp"),
    *(
        "transaction_start_time_ms",
        "log_dir",
        "batch_index_error_message",
        "total_bytes",
        "usable_bytes",
    ),
}
API_VERSIONS = 18
# Loading, not available, not the coordinator, and a transaction that is still ending.
NOT_YET = {14, 15, 16, 51}
NOT_YET_WRITABLE = NOT_YET | {3, 6, 19, 100}


def error_codes(value):
    if isinstance(value, list):
        return {code for item in value for code in error_codes(item)}
    if isinstance(value, dict):
        own = {code for name, code in value.items() if name.endswith("error_code")}
        return own | error_codes(list(value.values()))
    return set()


def comparable(value, ignoring):
    """The order of a list does not count."""
    if isinstance(value, list):
        return sorted((comparable(item, ignoring) for item in value), key=json.dumps)
    if isinstance(value, dict):
        return {
            k: comparable(v, ignoring) for k, v in value.items() if k not in ignoring and v != {}
        }
    return value


class Stage:
    """One scenario at one version, on one cluster."""

    def __init__(self, wire, cluster, inside, api, version, scenes):
        self.inside = inside
        self.wire, self.ports, self.api, self.version = wire, cluster.ports, api, version
        self.port = self.leader = cluster.ports[0]
        self.key = self.topic = f"{api}-{version}"
        self.scenes, self.answers = scenes, []

    def send(self, api, version, body, port, retried):
        call = {"port": port or self.port, "api": api, "version": version, "body": body}

        def attempt():
            answer = self.wire(call)
            return None if error_codes(answer) & retried else answer

        return eventually(f"an answer to {call}", attempt)

    def prepare(self, api, version, body, port=None):
        return self.send(
            api, version, body, port, NOT_YET_WRITABLE if api == "PRODUCE" else NOT_YET
        )

    def ask(self, body, ignoring=(), api=None, version=None):
        answer = self.send(api or self.api, version or self.version, body, None, NOT_YET)
        self.answers.append((answer, ARBITRARY | set(ignoring)))
        return answer

    def create_topic(self, settings=None):
        configs = [{"name": name, "value": value} for name, value in (settings or {}).items()]
        topic = {"name": self.topic, "num_partitions": -1, "replication_factor": -1}
        topic |= {"assignments": [{"broker_ids": [0]}], "configs": configs}
        created = self.prepare("CREATE_TOPICS", 7, {"topics": [topic], "timeout_ms": 9000})
        self.topic_id = created["topics"][0]["topic_id"]
        partitions = [{"timestamp": -1, "current_leader_epoch": -1}]
        end = {"replica_id": -1, "topics": [{"name": self.topic, "partitions": partitions}]}
        self.send("LIST_OFFSETS", 4, end, self.leader, NOT_YET_WRITABLE)
        for port in self.ports:
            self.send("METADATA", 12, {"topics": [{"name": self.topic}]}, port, NOT_YET_WRITABLE)

    def go_inside(self):
        """Klamm's open listeners refuse the calls for ACLs, credentials and quotas."""
        self.port = self.inside.ports[0]

    def until(self, api, version, body, field):
        eventually(field, lambda: self.prepare(api, version, body)[field])

    def coordinate(self, kind):
        found = self.prepare("FIND_COORDINATOR", 3, {"key": self.key, "key_type": kind})
        self.port = found["port"]

    def once(self, scene):
        """For scenarios that only read."""
        if (self.leader, scene) not in self.scenes:
            self.key = self.topic = scene.__name__
            scene(self)
            self.scenes[self.leader, scene] = self.topic, self.topic_id
        self.topic, self.topic_id = self.scenes[self.leader, scene]


@pytest.fixture(scope="module")
def stages(kafka, tmp_path_factory):
    folder, scenes = tmp_path_factory.mktemp("klamm"), {}
    with (
        klamm_ensemble(folder) as ensemble,
        brokers_on(folder, ensemble.hosts, "--set=group.initial.rebalance.delay.ms=0") as inside,
        java_wire() as wire,
    ):
        sides = [(kafka, kafka), (client_side(inside), inside)]
        yield lambda api, version: [Stage(wire, *side, api, version, scenes) for side in sides]


@pytest.fixture(scope="module")
def versions(stages):
    """By name. Kafka must offer each that Klamm does."""
    hello = {"client_software_name": "wire", "client_software_version": "1"}
    both = stages("API_VERSIONS", 4)
    offers = [stage.prepare("API_VERSIONS", 4, hello)["api_keys"] for stage in both]
    theirs, ours = ({it["api_key"]: it for it in offer} for offer in offers)
    for key, api in ours.items():
        assert theirs[key]["min_version"] <= api["min_version"] <= api["max_version"]
        assert api["max_version"] <= theirs[key]["max_version"], api
    names = both[0].wire({})
    compared = {key: api for key, api in ours.items() if key != API_VERSIONS}
    return {
        names[str(k)]: range(it["min_version"], it["max_version"] + 1) for k, it in compared.items()
    }


def test_every_api_has_a_scenario(versions):
    assert versions.keys() == SCENARIOS.keys()


@pytest.mark.parametrize("api", SCENARIOS)
def test_the_answers_agree(stages, versions, api):
    differences = []
    for version in versions[api]:
        # Both list the first versions of Produce, and serve none of them.
        if api == "PRODUCE" and version < 3:
            continue
        both = stages(api, version)
        for stage in both:
            SCENARIOS[api](stage)
        theirs, ours = ([comparable(*answer) for answer in stage.answers] for stage in both)
        differences += compare(f"v{version}", theirs, ours)
    assert not differences, "\n".join(differences)


def compare(path, theirs, ours):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        pairs = {key: (theirs.get(key), ours.get(key)) for key in theirs | ours}
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        pairs = dict(enumerate(zip(theirs, ours, strict=True)))
    else:
        return [] if theirs == ours else [f"{path}: Kafka has {theirs!r}, and Klamm {ours!r}"]
    return [line for key, pair in pairs.items() for line in compare(f"{path}/{key}", *pair)]
