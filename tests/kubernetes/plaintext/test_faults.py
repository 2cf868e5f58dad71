"""Crashes under an acks=all load, whose whole history is then checked."""

from ..kcat import TOOLS
from ..kube import COORD, EVENTS
from ..load import IMPATIENT, Load

MEMBERS = ["pods", "-l", "app.kubernetes.io/name=klamm"]
KILL = """
for process in /proc/[0-9]*; do
  if read -r name <$process/comm && [ "$name" = klamm ]; then kill -9 ${process#/proc/}; exit; fi
done
exit 1
"""


def add_sidecars(main):
    """Deleting a pod, even by force, sends SIGTERM first. A sidecar can send SIGKILL."""
    template = {"spec": {"shareProcessNamespace": True, "containers": [TOOLS]}}
    for name in [COORD, EVENTS]:
        main.patch(name, podTemplate=template)
    main.await_ready(COORD, EVENTS)


def kill(main, load, pod):
    uid = main.uids(*MEMBERS)[pod]
    main.kubectl("exec", pod, "-c", "tools", "--", "sh", "-c", KILL)
    main.kubectl("delete", "pod", pod, "--grace-period=1", "--wait=false")
    load.await_progress()
    main.await_replacement(pod, uid)
    main.await_ready(COORD, EVENTS)
    load.await_progress()


def test_killed_pods_lose_repeat_and_reorder_nothing(main, client):
    add_sidecars(main)

    def controller():
        return main.await_ready(EVENTS)["status"]["controller"]

    with Load(client, factors=[3], options=IMPATIENT) as load:
        leaders = {partition["leader"] for partition in client.partitions()[load.topics[3]]}
        kill(main, load, f"events-broker-{min(leaders - {controller()})}")
        kill(main, load, f"events-broker-{controller()}")
        kill(main, load, f"coord-coordinator-{main.await_ready(COORD)['status']['leader']}")


def test_a_coordinator_that_lost_its_volume_rejoins(main, client):
    before, pod = main.await_ready(COORD)["status"], "coord-coordinator-0"
    uid, volumes = main.uids(*MEMBERS)[pod], main.uids("pvc")
    main.kubectl("delete", f"pvc/data-{pod}", f"pod/{pod}", "--wait=false")
    main.await_replacement(pod, uid)
    assert main.await_ready(COORD)["status"]["ensembleId"] == before["ensembleId"]
    assert main.uids("pvc")[f"data-{pod}"] != volumes[f"data-{pod}"]


def test_the_quorum_returns_after_every_coordinator_is_deleted(main, client):
    pods = main.uids("pods", "-l", "klamm.dev/ensemble")
    with Load(client, factors=[3]):
        main.kubectl("delete", "pods", *pods, "--wait=false")
        for pod, uid in pods.items():
            main.await_replacement(pod, uid)
        main.await_ready(COORD, EVENTS)
