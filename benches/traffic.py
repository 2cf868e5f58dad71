"""Brokers under steady load."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from brokers import Pair, start_pair
from drivers import Experiment, Jvm, Sample, Suite, klamm_bench, metered, seconds_for, warm_jvm
from harness.processes import HOST, addresses, run

SMALL = ("--producers=32", "--record-bytes=100", "--batch-records=1")
LARGE = ("--record-bytes=1024", "--batch-records=512")
LARGE_BATCHES = ("linger.ms=20", "batch.size=524288")
SPAN = "--duration=3s"
CACHED = ["kafka", "klamm cached"]


class Traffic:
    def __init__(self, pair: Pair, jvm: Jvm) -> None:
        self.pair, self.jvm = pair, jvm
        self.kafkas_top_rate = 0.0

    def target(self, side: str, topic: str) -> list[str]:
        return ["--bootstrap", addresses(self.pair[side].ports[:1]), "--topic", topic]

    def generate(self, partitions: int, shape: tuple[str, ...], side: str) -> Sample:
        """With consumers in `shape`, the figures are theirs."""
        with self.pair.topic(side, partitions) as topic:
            words = ["produce", *self.target(side, topic), SPAN, *shape]
            return metered(self.pair[side].pids(), lambda: klamm_bench(*words)[-1])

    def small(self, side: str) -> Sample:
        sample = self.generate(100, SMALL, side)
        if side == "kafka":
            self.kafkas_top_rate = max(self.kafkas_top_rate, sample["rate"])
        return sample

    def latency(self, side: str) -> Sample:
        rate = round((self.kafkas_top_rate or self.small("kafka")["rate"]) / 2)
        return self.generate(100, (*SMALL, f"--rate={rate}", "--consumers=1"), side)

    def replay(self, side: str) -> Sample:
        with self.pair.topic(side, 6) as topic:
            klamm_bench("produce", *self.target(side, topic), *LARGE, SPAN, "--rate=150000")
            words = ["consume", *self.target(side, topic), "--consumers=8"]
            return metered(self.pair[side].pids(), lambda: klamm_bench(*words)[0])

    def tool(
        self, partitions: int, producers: int, records: int, size: int, *words: str
    ) -> Experiment:
        """Kafka's own producer tool."""

        def write(side: str) -> Sample:
            cluster = self.pair[side]
            is_secure = "security.protocol=SSL" in words
            bootstrap = addresses([it + 6 * is_secure for it in cluster.ports])
            with self.pair.topic(side, partitions) as topic:
                arguments = [
                    *("--bootstrap-server", bootstrap, "--topic", topic, "--throughput", -1),
                    *("--num-records", records // producers, "--record-size", size),
                    *("--command-property", "acks=all", *words),
                ]
                main = "org.apache.kafka.tools.ProducerPerformance"
                work = partial(self.jvm.run, main, *arguments, copies=producers)
                sample = metered(
                    cluster.pids(),
                    lambda: {"count": records, "perSecond": records / seconds_for(work)},
                )
                if (stored := cluster.count_records(topic) - partitions) != records:
                    raise RuntimeError(f"{side} stored {stored} of {records} records")
            return sample

        return write

    def work(self, name: str, partitions: int, words: tuple[object, ...], side: str) -> Sample:
        with self.pair.topic(side, partitions) as topic:
            bootstrap = self.pair[side].bootstrap
            return {"figure": self.jvm.figure("KafkaWork", name, bootstrap, topic, *words)}


def certify(folder: Path) -> Path:
    key, certificate = folder / "tls.key", folder / "tls.crt"
    command = f"openssl req -x509 -nodes -newkey rsa:2048 -subj /CN={HOST}"
    names = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=IP:{HOST}"]
    run([*command.split(), *names, "-keyout", key, "-out", certificate])
    return certificate


@contextmanager
def suite(folder: Path) -> Iterator[Suite]:
    trust = ["ssl.truststore.type=PEM", f"ssl.truststore.location={certify(folder)}"]
    with start_pair(folder, tls=folder) as pair, warm_jvm() as jvm:
        it, defaults = Traffic(pair, jvm), ["kafka", "klamm"]
        every = [*CACHED, "kafka flushing", "klamm"]
        large = partial(it.tool, 6, 1, 256_000, 1024, *LARGE_BATCHES)
        tail = ("--record-bytes=1024", "--batch-records=5", "--rate=5000", "--consumers=20")
        yield {
            "small": (every, it.small),
            "small, Java": (every, it.tool(100, 32, 960_000, 100, "linger.ms=0")),
            "large": ([*CACHED, "klamm"], partial(it.generate, 6, LARGE)),
            "large, Java": ([*CACHED, "klamm"], large()),
            "lz4": (CACHED, large("compression.type=lz4")),
            "zstd": (CACHED, large("compression.type=zstd")),
            "tls": (CACHED, large("security.protocol=SSL", *trust)),
            "latency": (CACHED, it.latency),
            "10 partitions": (["klamm"], partial(it.generate, 10, SMALL)),
            "1,000 partitions": (["klamm"], partial(it.generate, 1000, SMALL)),
            "replay": (CACHED, it.replay),
            "tail": (CACHED, partial(it.generate, 6, tail)),
            "transactions": (defaults, partial(it.work, "transactions", 2, ())),
            "commits": (defaults, partial(it.work, "commits", 1, ())),
            "classic rebalance": (defaults, partial(it.work, "rebalance", 100, (100, "classic"))),
            "consumer rebalance": (defaults, partial(it.work, "rebalance", 100, (100, "consumer"))),
        }
