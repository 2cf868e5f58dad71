"""Several consumers sharing a topic."""

from contextlib import ExitStack, closing

import pytest
from harness.processes import eventually
from stock import CLIENTS, Program, committed, consumer, java_program, round_trip, sample, take

SHARES = {1: [5], 2: [3, 2], 5: [1] * 5, 7: [1] * 5 + [0] * 2}


class Team(ExitStack):
    """A group, named after its topic, whose consumers take turns on one thread."""

    def __init__(self, cluster, settings=None):
        super().__init__()
        self.cluster, self.settings = cluster, settings or {}
        self.topic = cluster.create_topic(partitions=5)
        self.members = []
        self.shares = {}
        self.revoked = []

    def add(self, settings=None):
        member = self.enter_context(
            closing(consumer(self.cluster, self.topic, self.settings | (settings or {})))
        )

        def assigned(_, partitions):
            self.shares.setdefault(id(member), set()).update(it.partition for it in partitions)

        def revoked(_, partitions):
            self.shares[id(member)] -= {it.partition for it in partitions}
            self.revoked += [(member, it.partition) for it in partitions]

        # Under this protocol a member that is given nothing is not called back.
        if self.settings.get("group.protocol") == "consumer":
            self.shares[id(member)] = set()
        member.subscribe([self.topic], on_assign=assigned, on_revoke=revoked)
        self.members.append(member)
        return member

    def share_of(self, member):
        return set(self.shares[id(member)])

    def poll(self):
        for member in self.members:
            for message in member.consume(1000, timeout=0.01):
                assert message.error() is None

    def settle(self):
        def has_settled():
            self.poll()
            shares = [self.shares.get(id(member)) for member in self.members]
            return (
                None not in shares and sorted(map(len, shares), reverse=True) == SHARES[len(shares)]
            )

        eventually(f"{len(self.members)} consumers to share the partitions", has_settled)
        assert set().union(*map(self.share_of, self.members)) == set(range(5))

    def grow_to(self, size):
        while len(self.members) < size:
            self.add()
        self.settle()

    def dismiss(self, member):
        self.members.remove(member)
        member.close()


def test_five_partitions_go_to_one_two_five_and_seven_consumers(cluster):
    with Team(cluster) as team:
        for size in SHARES:
            team.grow_to(size)
        for member in team.members[2:]:
            team.dismiss(member)
        team.settle()


@pytest.mark.klamm_only
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_the_consumer_group_resource_shows_members_idleness_and_lag(cluster, protocol):
    with Team(cluster, {"group.protocol": protocol}) as team:

        def shows(**expected):
            team.poll()
            return expected.items() <= cluster.status("ConsumerGroup", team.topic).items()

        CLIENTS["librdkafka"].produce(cluster, team.topic, sample(range(100)))
        cluster.apply("ConsumerGroup", team.topic, topics=[team.topic], startFrom="Earliest")
        eventually("the lag", lambda: shows(state="Empty", members=0, lag=100))
        for size, shares in SHARES.items():
            team.grow_to(size)
            expected = {
                "state": "Stable",
                "members": size,
                "idleMembers": shares.count(0),
                "lag": 0,
            }
            eventually(f"the status {expected}", lambda expected=expected: shows(**expected))


def test_the_java_client_reads_under_the_consumer_protocol(cluster):
    round_trip(cluster, Program(*java_program("Client", "-Dgroup.protocol=consumer")))


def test_a_pattern_subscription_picks_up_a_new_topic(cluster):
    first, lines = cluster.create_topic(partitions=2), sample(range(10))
    later = f"topic-{int(first.split('-')[1]) + 1}"
    with closing(consumer(cluster, first, {"group.protocol": "consumer"})) as member:
        member.subscribe([f"^({first}|{later})"])
        CLIENTS["librdkafka"].produce(cluster, first, lines)
        assert {message.topic() for message in take(member, len(lines))} == {first}
        CLIENTS["librdkafka"].produce(cluster, cluster.create_topic(partitions=2), lines)
        assert {message.topic() for message in take(member, len(lines))} == {later}


def test_a_cooperative_rebalance_revokes_only_what_moves(cluster):
    with Team(cluster, {"partition.assignment.strategy": "cooperative-sticky"}) as team:
        team.grow_to(1)
        team.grow_to(2)
        first, second = team.members
        assert sorted(team.revoked, key=lambda it: it[1]) == [
            (first, p) for p in sorted(team.share_of(second))
        ]


def test_a_static_member_restarts_without_disturbing_the_other(cluster):
    with Team(cluster) as team:
        stayer, leaver = (team.add({"group.instance.id": name}) for name in "ab")
        team.settle()
        share = team.share_of(leaver)
        team.revoked.clear()
        team.dismiss(leaver)
        successor = team.add({"group.instance.id": "b"})
        team.settle()
        assert team.share_of(successor) == share
        assert stayer not in [member for member, _ in team.revoked]


def test_a_deleted_topic_takes_its_offsets_along(cluster):
    topic = cluster.create_topic(partitions=1)
    CLIENTS["librdkafka"].produce(cluster, topic, sample(range(10)))
    with closing(consumer(cluster, topic)) as member:
        member.subscribe([topic])
        take(member, 10)
    assert committed(cluster, topic) == {0: 10}
    cluster.delete_topic(topic)
    eventually("the offsets to go", lambda: committed(cluster, topic) == {})
