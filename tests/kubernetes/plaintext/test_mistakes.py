"""Edits that the API server accepts, and the operator cannot carry out."""

from ..kube import EVENTS


def test_a_bad_edit_stalls_and_disturbs_no_pod(main, client):
    pods = main.uids("pods", "-l", "klamm.dev/cluster")
    for change, undo, words in [
        (
            {"config": {"log.retension.hours": 1}},
            {"config": None},
            "nearest is log.retention.hours",
        ),
        ({"rebalance": {"throttle": "1"}}, {"rebalance": None}, "spec.rebalance.throttle"),
        (
            {"podTemplate": {"spec": {"toleration": []}}},
            {"podTemplate": {"spec": {"toleration": None}}},
            "spec.podTemplate.spec.toleration",
        ),
        (
            {"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}},
            {"resources": None},
            "must be less than or equal to cpu limit",
        ),
    ]:
        main.patch(EVENTS, **change)
        assert words in main.await_stalled(EVENTS)
        main.patch(EVENTS, **undo)
    main.patch(EVENTS, paused=True, restartedAt="now")
    main.await_condition(EVENTS, "Reconciling", "Paused")
    main.patch(EVENTS, paused=False, restartedAt=None)
    main.await_ready(EVENTS)
    assert main.uids("pods", "-l", "klamm.dev/cluster") == pods
