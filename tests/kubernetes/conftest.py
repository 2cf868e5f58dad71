"""One operator and one copy of the quick start serve most tests, which leave both as Ready."""

from contextlib import ExitStack

import pytest
from harness.readme import command_in_readme

from .kcat import Client
from .kube import CONTEXT, EVERYTHING, ROOT, Namespace


def from_readme(start):
    """The command's arguments, with its paths from here."""
    words = command_in_readme(start).split()[1:]
    return [str(ROOT / word) if (ROOT / word).exists() else word for word in words]


def pytest_configure(config):
    config.addinivalue_line("markers", "lab_only: connects to pods and nodes from this machine")


def pytest_collection_modifyitems(config, items):
    unfit = [it for it in items if it.get_closest_marker("lab_only") and CONTEXT != "lab"]
    config.hook.pytest_deselected(items=unfit)
    items[:] = [item for item in items if item not in unfit]


@pytest.fixture(scope="session")
def operator():
    with ExitStack() as undo:
        namespace = Namespace("klamm-test")
        undo.callback(namespace.delete, wait=True)
        namespace.helm(*from_readme("helm install"), "--set", "replicas=2")
        # Helm refuses CRDs that it did not install, so these are ours to delete.
        undo.callback(namespace.helm, "uninstall", "klamm")
        undo.callback(namespace.kubectl, "delete", "-f", str(ROOT / "crds"))
        namespace.kubectl("wait", "--for=condition=Established", "-f", str(ROOT / "crds"))
        yield namespace


@pytest.fixture(scope="session")
def secure(operator):
    namespace = Namespace()
    namespace.kubectl(*from_readme("kubectl apply"))
    namespace.patch("brokercluster/events", config={"group.initial.rebalance.delay.ms": 0})
    yield namespace
    namespace.delete()


@pytest.fixture(scope="session")
def admin(secure):
    """A client of the quick start with the admin's credentials, once that is Ready."""
    client = Client(secure, "admin", secret="events-admin")
    secure.kubectl(*from_readme("kubectl wait"))
    secure.await_ready(*EVERYTHING)
    return client


@pytest.fixture
def fresh(operator):
    namespace = Namespace()
    yield namespace
    namespace.delete()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for name in ["operator", "main", "secure", "fresh"]:
            if namespace := item.funcargs.get(name):
                report.sections.append((f"namespace {namespace.name}", namespace.describe()))
    return report
