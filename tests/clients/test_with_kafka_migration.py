"""The migration in docs/migrating.md: MirrorMaker 2 on Kafka Connect, from Apache Kafka."""

import json
from contextlib import closing, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource
from harness.processes import HOST, PATIENCE, Process, claim_ports, eventually, java
from stock import CLIENTS, as_line, by_key, committed, consumer, sample, take

EXAMPLE = Path(__file__).parents[2] / "examples/migration"


@pytest.mark.klamm_only
def test_mirror_maker_copies_records_settings_and_offsets(cluster, kafka, tmp_path):
    kafka.topic_numbers = iter(range(9000, 9999))
    topic, lines = kafka.create_topic(2, {"retention.ms": "3600000"}), sample(range(500))

    def filled_in(name):
        text = (EXAMPLE / name).read_text().replace("kafka:9092", kafka.bootstrap)
        return text.replace("events-bootstrap:9092", cluster.bootstrap).replace("orders", topic)

    def start_connector(name):
        config = json.loads(filled_in(f"{name}.json"))
        config |= {key: "1" for key in config if key.endswith(".interval.seconds")}
        url = f"http://{HOST}:{ports[0]}/connectors/{name}/config"
        headers = {"Content-Type": "application/json"}
        request = Request(url, json.dumps(config).encode(), headers, method="PUT")
        worker.output()
        with suppress(OSError), urlopen(request, timeout=PATIENCE):
            return True
        return False

    CLIENTS["librdkafka"].produce(kafka, topic, lines)
    with closing(consumer(kafka, "billing")) as billing:
        marks = enumerate(kafka.watermarks(topic))
        offsets = [TopicPartition(topic, n, end) for n, (_, end) in marks]
        billing.commit(offsets=offsets, asynchronous=False)
    with claim_ports() as ports:
        settings = tmp_path / "connect.properties"
        settings.write_text(filled_in(settings.name).replace(":8083", f":{ports[0]}"))
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        worker = Process(tmp_path / "connect.log", java(main, settings))
        try:
            eventually("the worker", lambda: start_connector("records"))
            cluster.await_in_sync(topic)
            with closing(consumer(cluster, "judge")) as judge:
                judge.assign([TopicPartition(topic, number) for number in range(2)])
                assert by_key(map(as_line, take(judge, len(lines)))) == by_key(lines)
            eventually("the second connector", lambda: start_connector("offsets"))
            eventually("the group's offsets", lambda: len(committed(cluster, "billing")) == 2)
        finally:
            worker.kill()
    resource = ConfigResource("topic", topic)
    copied = cluster.ask(lambda admin: admin.describe_configs([resource])[resource])
    assert copied["retention.ms"].value == "3600000"
