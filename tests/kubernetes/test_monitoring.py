"""The chart's PodMonitor, alerts and dashboard, on a real Prometheus."""

import json
import re
import subprocess
from contextlib import suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from .kube import ROOT, eventually, group, rendered, run, topic

ADDRESS = "127.0.0.1:19090"
ALERTS = ROOT / "charts/klamm/files/alerts.yaml"


@pytest.fixture(scope="module")
def chart():
    values = "monitoring.podMonitor=true,monitoring.alerts=true,monitoring.dashboard=true"
    return {it["kind"]: it for it in rendered("--set", values)}


def meta(name):
    return "__meta_kubernetes_" + re.sub(r"\W", "_", name)


def discover(pods):
    """As Prometheus would, but Debian's build leaves that out."""
    for pod in pods:
        own, address = pod["metadata"], pod["status"].get("podIP")
        labels = {meta(f"pod_label_{k}"): v for k, v in own.get("labels", {}).items()}
        labels |= {meta("namespace"): own["namespace"], meta("pod_name"): own["name"]}
        for port in pod["spec"]["containers"][0].get("ports", []) if address else []:
            name = {meta("pod_container_port_name"): port.get("name", "")}
            yield {"targets": [f"{address}:{port['containerPort']}"], "labels": labels | name}


def scrape_config(monitor):
    """What the Prometheus Operator makes of a PodMonitor."""

    def keep(label, value):
        return {"source_labels": [meta(f"pod_{label}")], "regex": value, "action": "keep"}

    def copy(source, target):
        return {"source_labels": source, "target_label": target}

    (endpoint,) = monitor["podMetricsEndpoints"]
    return {
        "job_name": "klamm",
        "honor_labels": endpoint["honorLabels"],
        "relabel_configs": [
            *(keep(f"label_{k}", v) for k, v in monitor["selector"]["matchLabels"].items()),
            keep("container_port_name", endpoint["port"]),
            copy(["__meta_kubernetes_namespace"], "namespace"),
            copy(["__meta_kubernetes_pod_name"], "pod"),
            *(copy(it["sourceLabels"], it["targetLabel"]) for it in endpoint["relabelings"]),
        ],
    }


def query(expression):
    url = f"http://{ADDRESS}/api/v1/query?{urlencode({'query': expression})}"
    with suppress(OSError), build_opener(ProxyHandler({})).open(url) as answer:
        return json.load(answer)["data"]["result"]
    return []


@pytest.mark.lab_only
def test_every_query_finds_data(secure, admin, chart, tmp_path, request):
    job = scrape_config(chart["PodMonitor"]["spec"])
    job["static_configs"] = list(discover(secure.items("pods", "--all-namespaces")))
    config = {"global": {"scrape_interval": "3s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
    server = subprocess.Popen(
        ["prometheus", *options, f"--web.listen-address={ADDRESS}"], cwd=tmp_path
    )
    request.addfinalizer(server.kill)

    def finds(expression):
        found = query(expression.replace("$namespace", secure.name))
        assert found, expression
        return found

    secure.apply(
        topic("seen", deletionPolicy="Delete"),
        topic("stalled", replicationFactor=9),
        group("seen", topics=["seen"], startFrom="Earliest", maxLag=1),
    )
    request.addfinalizer(
        lambda: secure.kubectl("delete", "topic/seen", "topic/stalled", "consumergroup/seen")
    )
    secure.await_ready("topic/seen", "consumergroup/seen")
    written = 'sum(klamm_broker_produced_records_total{namespace="$namespace"})'
    eventually(lambda: finds('count(klamm_broker_leaders{namespace="$namespace"}) == 3'))
    before = int(eventually(lambda: finds(written))[0]["value"][1])
    admin.write("seen", range(5))
    eventually(lambda: finds(f"{written} == {before + 5}"))
    for panel in json.loads(chart["ConfigMap"]["data"]["klamm.json"])["panels"]:
        for target in panel["targets"]:
            eventually(lambda it=target: finds(it["expr"].replace("$__rate_interval", "1m")))
    eventually(lambda: finds('klamm_consumer_group_lag{name="seen", topic="seen"} == 5'))
    for name in re.findall(r"klamm_(?!cluster|ensemble|role)\w+", ALERTS.read_text()):
        eventually(lambda it=name: finds(it))


def test_each_alert_fires_and_has_a_runbook(chart):
    (rules,) = chart["PrometheusRule"]["spec"]["groups"]
    cases, manual = ROOT / "tests/kubernetes/alerts.yaml", ROOT / "docs/monitoring.md"
    run("promtool", "test", "rules", str(cases))
    for rule in rules["rules"]:
        assert f"### {rule['alert']}\n" in manual.read_text()
        assert rule["alert"] in cases.read_text()
