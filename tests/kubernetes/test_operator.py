"""The operator's own installation."""

from .kube import eventually, resource


def holder(operator):
    return operator.get("lease/klamm-operator")["spec"].get("holderIdentity")


def test_one_operator_leads_and_a_standby_takes_over(operator, fresh):
    def only_the_holder_leads():
        logs = {pod: operator.kubectl("logs", pod).stdout for pod in operator.uids("pods")}
        assert len(logs) == 2
        leaders = [pod for pod, log in logs.items() if "this operator leads" in log]
        assert leaders == [holder(operator)]
        return leaders[0]

    first = eventually(only_the_holder_leads)
    operator.kubectl("delete", "pod", first)
    assert eventually(only_the_holder_leads) != first
    fresh.apply(resource("Topic", "late", clusterRef={"name": "absent"}))
    fresh.await_condition("topic/late", "Reconciling")


def test_a_new_resource_does_not_look_current(fresh):
    manifest = resource("Topic", "new", clusterRef={"name": "absent"})
    created = fresh.kubectl("create", "-f-", "-o", "jsonpath={.status}", stdin=str(manifest))
    assert created.stdout == '{"observedGeneration":-1}'


def test_the_operator_cannot_run_commands_or_change_nodes(operator):
    account = f"--as=system:serviceaccount:{operator.name}:klamm-operator"

    def can(*action):
        return operator.kubectl("auth", "can-i", account, *action, check=False).stdout.strip()

    assert can("delete", "pods") == "yes"
    assert can("patch", "nodes") == can("create", "pods", "--subresource=exec") == "no"
