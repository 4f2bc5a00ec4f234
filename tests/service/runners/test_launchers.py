import sys

import pytest

from jitserve.service.errors import InvalidRequestError
from jitserve.service.runners.launchers import create_launcher


def test_a_launcher_comes_from_a_file_or_a_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (file := tmp_path / "mine.py").write_text("launcher = lambda: print\nother = lambda: repr\n")
    assert create_launcher(str(file), 1) is print
    assert create_launcher(f"{file}:other", 1) is create_launcher("mine:other", 1) is repr
    for wrong in (f"{file}:absent", str(tmp_path / "absent.py"), "mine"):
        with pytest.raises(InvalidRequestError, match="launcher"):
            create_launcher(wrong, 1)
