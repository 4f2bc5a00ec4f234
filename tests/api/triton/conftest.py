import pytest
from tritonclient.http import InferenceServerClient

from tests.api.server import PATIENCE_SECONDS, ForkedServer
from tests.api.triton.models import write_repository


@pytest.fixture(scope="package")
def repository(tmp_path_factory):
    path = tmp_path_factory.mktemp("repository")
    write_repository(path)
    return path


@pytest.fixture(scope="package")
def server(tmp_path_factory, repository):
    with ForkedServer(tmp_path_factory.mktemp("triton"), repository, "--grpc-port=0") as running:
        yield running


@pytest.fixture
def triton(server):
    address = f"127.0.0.1:{server.port}"
    with InferenceServerClient(address, concurrency=8, network_timeout=PATIENCE_SECONDS) as client:
        yield client
