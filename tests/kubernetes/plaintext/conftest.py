import pytest

from ..kcat import Client
from ..kube import EVERYTHING, EXAMPLE, Namespace


@pytest.fixture(scope="package")
def main(operator):
    namespace = Namespace()
    namespace.kubectl("apply", "-f", str(EXAMPLE))
    yield namespace
    namespace.delete()


@pytest.fixture(scope="package")
def client(main):
    """A client of the example, once that is Ready."""
    client = Client(main, "client")
    main.await_ready(*EVERYTHING)
    return client
