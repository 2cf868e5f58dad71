"""Topic resources against a live cluster."""

from ..kcat import assert_history
from ..kube import eventually, topic


def test_a_topic_is_adopted_grown_and_deleted_only_on_request(main, client):
    main.apply(topic("first", topicName="Kept_1", partitions=1))
    topic_id = main.await_ready("topic/first")["status"]["topicId"]
    client.write("Kept_1", range(100))

    main.apply(topic("second", topicName="Kept_1", partitions=3))
    assert "first" in main.await_stalled("topic/second")
    assert len(client.partitions()["Kept_1"]) == 1

    main.kubectl("delete", "topic/first")
    status = main.await_ready("topic/second")["status"]
    assert (status["topicId"], status["partitions"]) == (topic_id, 3)
    assert_history(client.read("Kept_1"), 100)

    main.patch("topic/second", deletionPolicy="Delete")
    main.await_ready("topic/second")
    main.kubectl("delete", "topic/second")

    def is_gone():
        assert "Kept_1" not in client.partitions()

    eventually(is_gone)


def test_settings_apply_live_and_drift_is_corrected(main, client):
    def await_large_records(accepted):
        def attempt():
            command = [*client.kcat, "-P", "-t", "limited"]
            done = main.kubectl(*command, stdin="x" * 5000 + "\n", check=False)
            assert done.returncode == 0 if accepted else "too large" in done.stderr, done.stderr

        eventually(attempt)

    pods = main.uids("pods", "-l", "klamm.dev/cluster")
    main.apply(topic("limited", partitions=1, config={"max.message.bytes": 1e6}))
    main.await_ready("topic/limited")
    await_large_records(accepted=True)
    main.patch("brokercluster/events", config={"message.max.bytes": "1e+03"})

    # The topic keeps its override, which the next resource does not ask for.
    main.kubectl("delete", "topic/limited")
    main.await_ready("brokercluster/events")
    await_large_records(accepted=True)
    main.apply(topic("limited"))
    await_large_records(accepted=False)

    main.patch("brokercluster/events", config=None)
    await_large_records(accepted=True)
    assert main.uids("pods", "-l", "klamm.dev/cluster") == pods


def test_an_unknown_setting_is_named(main, client):
    main.apply(topic("misspelt", config={"retension.ms": 1}))
    assert "nearest is retention.ms" in main.await_stalled("topic/misspelt")
    main.kubectl("delete", "topic/misspelt")
