"""The examples in the docs run, and their links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from tests.api.server import COMMAND
from tests.api.triton.models import Scale, scripted
from tests.stores import free_port

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["executor.md", "language.md", "library.md", "operations.md"])
def test_the_examples_of_a_page_run_as_one_program(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.jit.script(torch.nn.Linear(4, 2)).save("model.pt")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), page, "exec"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_exist(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_deployment_page_leads_to_two_replicas_and_a_canary(postgres, tmp_path):
    for name, factor in (("model.pt", 1.0), ("better.pt", 2.0)):
        (tmp_path / name).write_bytes(scripted(Scale(factor)))
    (tmp_path / "jitserve").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"')
    (tmp_path / "jitserve").chmod(0o755)
    steps = (ROOT / "docs" / "deployment.md").read_text().partition("## Several fronts")[0]
    script = "".join(re.findall(r"```sh\n(.*?)```", steps, re.DOTALL))
    ports = {"8001": str(free_port()), "8002": str(free_port())}
    script = re.sub("800[12]", lambda port: ports[port[0]], script)
    script = f"trap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT\n{script}"
    path, database = f"{tmp_path}:{os.environ['PATH']}", postgres.new_database()
    env = os.environ | {"PATH": path, "DATABASE_URL": database, "no_proxy": "localhost"}
    output = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, env=env, text=True)
    answers = re.findall(r'"data":(.*?)}', output)
    assert answers == ["[[1.0,2.0,3.0,4.0]]"] * 3 + ["[[2.0,4.0,6.0,8.0]]"]
    shown = ["modules copied: 1", '"verified_calls":1', '"shadow":2', 'version="2"} 0.1']
    assert [text for text in shown if text not in output] == []
