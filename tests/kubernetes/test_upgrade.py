"""The chart and the tools around it. This runs late, since an upgrade rolls every cluster."""

import json

import yaml

from .kube import EVERYTHING, ROOT, eventually, rendered, resource, run, topic
from .load import Load

CHART = str(ROOT / "charts/klamm")
AT_ONCE = ["--wait=false", "--ignore-not-found"]
MEMBERS = ["pods", "-l", "app.kubernetes.io/managed-by=klamm"]


def as_lua(value):
    if isinstance(value, list):
        value = dict(enumerate(value, 1))
    if isinstance(value, dict):
        return "{" + ",".join(f"[{as_lua(k)}]={as_lua(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def argo_health(item):
    settings = yaml.safe_load((ROOT / "charts/argocd/values.yaml").read_text())["configs"]["cm"]
    check = yaml.safe_load(settings["resource.customizations"])["klamm.dev/*"]["health.lua"]
    # Argo CD runs it with no library but the basic one.
    program = f"obj = {as_lua(item)} string = nil print((function() {check} end)().status)"
    return run("lua5.1", "-", stdin=program).stdout.strip()


def test_argo_cd_sees_each_state(secure, admin, fresh):
    ready = secure.await_ready("brokercluster/events")
    assert argo_health(ready) == "Healthy"
    ready["metadata"]["generation"] += 1
    assert argo_health(ready) == "Progressing"
    fresh.apply(topic("early"), resource("CoordinatorEnsemble", "idle", replicas=1, paused=True))
    assert argo_health(fresh.await_condition("topic/early", "Reconciling")) == "Progressing"
    secure.apply(topic("huge", replicationFactor=9))
    assert argo_health(secure.await_condition("topic/huge", "Stalled")) == "Degraded"
    secure.kubectl("delete", "topic/huge")
    paused = fresh.await_condition("ensemble/idle", "Reconciling", "Paused")
    assert argo_health(paused) == "Suspended"


def test_the_kustomize_base_is_the_chart():
    def by_name(manifests):
        return {(it["kind"], it["metadata"]["name"]): it for it in manifests}

    base = by_name(yaml.safe_load_all(run("kubectl", "kustomize", str(ROOT / "charts")).stdout))
    assert base.pop(("Namespace", "klamm-system"))
    assert base == by_name(rendered()), "run scripts/generate.sh"


def test_a_misspelt_value_is_refused():
    assert "replica" in run("helm", "template", CHART, "--set=replica=2", check=False).stderr


def test_an_image_tag_may_be_digits_but_not_missing():
    (deployment,) = rendered("-s", "templates/deployment.yaml", "--set-json=image.tag=1234567")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "localhost/klamm:1234567"
    for tag in ["", "null"]:
        assert "tag" in run("helm", "template", CHART, f"--set=image.tag={tag}", check=False).stderr


def test_an_upgrade_rolls_under_load_and_uninstalling_touches_nothing(
    operator, secure, admin, fresh, tmp_path
):
    def runs_the_new_image():
        images = {it["spec"]["containers"][0]["image"] for it in secure.items(*MEMBERS)}
        assert images == {"localhost/klamm:next"}

    outages = secure.await_ready("brokercluster/events")["status"]["partitionOutages"]
    values = ["--set=image.tag=next", "--set=logFormat=json", "--wait"]
    watched = f"--set=watchNamespaces={{{secure.name},{operator.name}}}"
    package = run("helm", "package", CHART, "-d", str(tmp_path)).stdout.split()[-1]
    with Load(admin):
        operator.helm("upgrade", "klamm", package, *values, watched)
        eventually(runs_the_new_image)
        secure.await_ready(*EVERYTHING)
        assert secure.get("brokercluster/events")["status"]["partitionOutages"] == outages

        (pod,) = operator.uids("pods")
        lines = operator.kubectl("logs", pod).stdout.splitlines()
        assert "this operator leads" in [json.loads(line)["message"] for line in lines]
        account = f"--as=system:serviceaccount:{operator.name}:klamm-operator"
        assert fresh.kubectl("auth", "can-i", account, "get", "secrets", check=False).returncode

        kept = "pods,pvc,secrets,klamm"
        before = secure.uids(kept)
        operator.helm("uninstall", "klamm", "--wait")
        try:
            assert secure.uids(kept) == before
        finally:
            # The clusters that were not watched would all roll now.
            for other in operator.items("namespaces", "-l", "klamm.dev/test"):
                if other["metadata"]["name"] not in (operator.name, secure.name, fresh.name):
                    operator.kubectl("delete", "namespace", other["metadata"]["name"], *AT_ONCE)
            operator.helm("install", "klamm", package, *values)
    assert secure.uids("pods").items() <= before.items()
