import pytest
from harness.apache import apache_kafka
from harness.klamm import klamm_dev, klamm_on_zookeeper
from harness.processes import QUICK_JVM

CLUSTERS = {"klamm": klamm_dev, "zookeeper": klamm_on_zookeeper, "kafka": apache_kafka}


def pytest_addoption(parser):
    parser.addoption("--against", choices=CLUSTERS, default="klamm")
    parser.addoption("--effort", type=int, default=1, help="multiplies the size of some tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "klamm_only: runs only with --against=klamm")
    config.addinivalue_line("markers", "effortful: runs only with --effort above 1")


def pytest_collection_modifyitems(config, items):
    barred = {
        "klamm_only": config.getoption("against") != "klamm",
        "effortful": config.getoption("effort") == 1,
    }
    unfit = [item for item in items if any(barred.get(it.name) for it in item.iter_markers())]
    config.hook.pytest_deselected(items=unfit)
    items[:] = [item for item in items if item not in unfit]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of the servers' logs with each failure."""
    report = yield
    if report.failed and "tmp_path_factory" in item.funcargs:
        for log in sorted(item.funcargs["tmp_path_factory"].getbasetemp().glob("*[0-9]/**/*.log")):
            if not log.stem.isdigit():  # Those are segments.
                lines = log.read_text(errors="replace").splitlines()
                report.sections.append((str(log), "\n".join(lines[-40:])))
    return report


@pytest.fixture(scope="session")
def cluster(pytestconfig, tmp_path_factory):
    start = CLUSTERS[pytestconfig.getoption("against")]
    with start(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """Apache Kafka, beside the cluster under test. It is costly even when idle, so the files that
    use it are named to run late."""
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": "0",
        "offsets.topic.num.partitions": "1",
        "transaction.state.log.num.partitions": "1",
    }
    with apache_kafka(tmp_path_factory.mktemp("kafka"), settings, jvm=QUICK_JVM) as cluster:
        yield cluster
