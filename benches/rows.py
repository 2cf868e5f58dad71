"""What is compared with what, and the advantage that Klamm aims for."""

from dataclasses import dataclass

# An experiment and one of its sides.
Source = tuple[str, str]


@dataclass(frozen=True)
class Measure:
    figure: str
    unit: str
    is_cost: bool = False


@dataclass(frozen=True)
class Row:
    work: str
    measure: Measure
    ours: Source
    # Or a fixed figure.
    theirs: Source | float
    target: float | None


RATE = Measure("rate", "a second")
EFFICIENCY = Measure("per CPU-second", "a CPU-second")
COUNT = Measure("figure", "a second")
SPAN = Measure("figure", "seconds", is_cost=True)
SECONDS = Measure("seconds", "seconds", is_cost=True)
MEMORY = Measure("MiB", "resident MiB", is_cost=True)
P99 = Measure("p99", "p99, ms", is_cost=True)
P999 = Measure("p99.9", "p99.9, ms", is_cost=True)
LAST = Measure("p99", "ms until 99% know", is_cost=True)
IDLE = Measure("idle", "% of a core", is_cost=True)
PAUSE = Measure("pause", "seconds", is_cost=True)
# The kernel's CPU-seconds for a GiB: three times from a socket to a file, and twice back.
KERNEL_FLOOR = 3 * 0.23 + 2 * 0.32


def rows(ours: str, theirs: str, *table: tuple[str, str, Measure, float | None]) -> list[Row]:
    return [
        Row(work, measure, (name, ours), (name, theirs), target)
        for work, name, measure, target in table
    ]


SECTIONS = {
    "Cached, beside Kafka's defaults": rows(
        "klamm cached",
        "kafka",
        ("Small records", "small", EFFICIENCY, 3),
        ("Small records", "small", RATE, 2),
        ("Small records, Java", "small, Java", EFFICIENCY, 3),
        ("Small records, Java", "small, Java", RATE, 2),
        ("Large batches", "large", EFFICIENCY, 2),
        ("Large batches, Java", "large, Java", EFFICIENCY, 2),
        ("Large batches, Java, lz4", "lz4", EFFICIENCY, 2),
        ("Large batches, Java, zstd", "zstd", EFFICIENCY, 2),
        ("Large batches, Java, TLS", "tls", EFFICIENCY, 2),
        ("End to end", "latency", P99, 2),
        ("End to end", "latency", P999, 2),
        ("Reading old records", "replay", EFFICIENCY, 1),
        ("20 consumers on the tail", "tail", EFFICIENCY, 2),
        ("Memory under small records", "small", MEMORY, 10),
        ("Memory under large batches", "large", MEMORY, 10),
        ("Recovering 5 GiB", "recovery", SECONDS, 2),
    ),
    "Synced, beside Kafka with `flush.messages=1`": rows(
        "klamm",
        "kafka flushing",
        ("Small records", "small", RATE, 10),
        ("Small records, Java", "small, Java", RATE, 10),
    ),
    "Synced, beside Kafka's unsynced defaults": rows(
        "klamm",
        "kafka",
        ("Small records", "small", RATE, 1),
        ("Small records, Java", "small, Java", RATE, 1),
        ("Large batches", "large", RATE, 1),
        ("Large batches, Java", "large, Java", RATE, 1),
        ("Transactions", "transactions", COUNT, 2),
        ("Offset commits", "commits", COUNT, 2),
        ("100 members, classic protocol", "classic rebalance", SPAN, 2),
        ("100 members, consumer protocol", "consumer rebalance", SPAN, 2),
        ("Creating 10,000 partitions", "10,000 partitions", SECONDS, 2),
        ("Idle with 10,000 partitions", "10,000 partitions", IDLE, 2),
        ("Memory when idle", "start", MEMORY, 10),
        ("Start to first write", "start", SECONDS, 10),
        ("Pause: a leader is killed", "leader killed", SECONDS, 10),
        ("Pause: the controller is killed", "controller killed", SECONDS, 10),
        ("Pause: a leader freezes", "leader frozen", SECONDS, 2),
        ("Pause: the controller freezes", "controller frozen", SECONDS, 2),
    ),
    "Beside ZooKeeper": rows(
        "klamm",
        "zookeeper",
        ("Pipelined writes", "writes", RATE, 5),
        ("Pipelined writes, Java", "writes, Java", RATE, 5),
        ("Pipelined reads", "reads", RATE, 10),
        ("Pipelined reads, Java", "reads, Java", RATE, 10),
        ("One write at a time", "serial writes", RATE, 2),
        ("10,000 watchers", "watchers", LAST, 2),
        ("Pause: the leader is killed", "failover", SECONDS, 2),
        ("A million znodes", "million znodes", MEMORY, 4),
    ),
    "Beside bare Kubernetes": rows(
        "klamm",
        "bare",
        ("Quick start to Ready", "quick start", SECONDS, 1 / 4),
        ("1,000 Topics to Ready", "1,000 Topics", SECONDS, 1 / 3),
        ("Rolling restart", "roll", SECONDS, 1 / 2),
    ),
    "Beside other yardsticks": [
        Row(
            "1,000 partitions, beside Klamm with 10",
            RATE,
            ("1,000 partitions", "klamm"),
            ("10 partitions", "klamm"),
            1 / 2,
        ),
        Row(
            "Cached large batches, beside the kernel's floor",
            EFFICIENCY,
            ("large", "klamm cached"),
            2**20 / KERNEL_FLOOR,
            None,
        ),
        Row("The operator's peak with 1,000 Topics", MEMORY, ("1,000 Topics", "klamm"), 50, 1),
        Row("Pause in a roll, beside Kafka's session timeout", PAUSE, ("roll", "klamm"), 9, 10),
    ],
}
