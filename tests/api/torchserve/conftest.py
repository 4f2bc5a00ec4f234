import pytest

from tests.api.pictures import classifier
from tests.api.server import ForkedServer
from tests.api.torchserve.archives import LABELS, Detector, Segmenter, make_archive
from tests.api.triton.models import Counter, scripted


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    settings = LABELS | {"config.yaml": "batchSize: 4\r\nminWorkers: 2 # two\nhandler:\n  x: 1\n"}
    make_archive(path, "animals", classifier(), files=settings, config_file="config.yaml")
    make_archive(path, "tarred", classifier(), archive_format="tgz")
    make_archive(path, "folder", classifier(), archive_format="no-archive")
    make_archive(path, "segmenter", Segmenter(), "image_segmenter", files={})
    make_archive(path, "detector", Detector(), "object_detector")
    (path / "counter.pt").write_bytes(scripted(Counter()))
    (path / "make_models.py").write_text("import torch")
    return path


@pytest.fixture(scope="package")
def server(tmp_path_factory, store):
    with ForkedServer(tmp_path_factory.mktemp("torchserve"), store) as running:
        yield running
