"""The deployment files agree with the server and with each other."""

import re
import shutil
import subprocess

import pytest
import yaml

from jitserve.service import Settings
from jitserve.service.repository.config_file import ConfigFile
from tests.api.server import Server
from tests.docker.rehearsal import ROOT, instructions
from tests.programs import mlp

DOCKER = ROOT / "docker"


def first_document(name):
    return next(yaml.safe_load_all((DOCKER / name).read_text()))


def test_every_variable_is_a_setting():
    text = "".join(path.read_text() for path in DOCKER.iterdir())
    names = {name.lower() for name in re.findall(r"JITSERVE_(\w+)", text)}
    assert "data_dir" in names
    assert names <= set(Settings.model_fields)


def test_the_build_context_holds_all_that_is_copied():
    copies = [text.split()[:-1] for name, text in instructions() if name == "COPY"]
    copied = {path for paths in copies if not paths[0].startswith("--from") for path in paths}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))


@pytest.mark.parametrize("kind", ["", "-replicas"])
def test_a_server_has_time_to_drain(kind):
    drain_seconds = Settings.model_fields["drain_seconds"].default
    pod = first_document(f"kubernetes{kind}.yaml")["spec"]["template"]["spec"]
    service = first_document(f"compose{kind}.yaml")["services"]["jitserve"]
    assert pod["terminationGracePeriodSeconds"] > drain_seconds
    assert int(service["stop_grace_period"].removesuffix("s")) > drain_seconds


def test_the_replicas_config_is_valid(tmp_path):
    documents = yaml.safe_load_all((DOCKER / "kubernetes-replicas.yaml").read_text())
    (files,) = [each["data"] for each in documents if each["kind"] == "ConfigMap"]
    (tmp_path / "jitserve.toml").write_text(files["jitserve.toml"])
    config = ConfigFile.read(tmp_path / "jitserve.toml")
    assert Settings(database_url="postgresql://", **config.settings).files_url and config.modules


def test_the_probes_and_kserve_find_what_they_ask_for(tmp_path):
    (models := tmp_path / "models").mkdir()
    mlp().save(models / "mlp.pt")
    (runtime,) = first_document("kserve.yaml")["spec"]["containers"]
    (deployed,) = first_document("kubernetes.yaml")["spec"]["template"]["spec"]["containers"]
    probes = [v for each in (runtime, deployed) for k, v in each.items() if k.endswith("Probe")]
    assert runtime["args"][:2] == ["serve", "/mnt/models"]
    assert len(probes) == 4

    with Server(tmp_path, models, env={"JITSERVE_API_KEY": "key"}) as server:
        for probe in probes:
            assert server.http.get(probe["httpGet"]["path"]).status_code == 200
        assert server.http.get("/v2/models/mlp/ready", headers={"x-api-key": "key"}).is_success


@pytest.mark.parametrize(
    "command",
    [
        "promtool check config prometheus.yml",
        "docker-compose -f compose.yaml config --quiet",
        "docker-compose -f compose-replicas.yaml config --quiet",
    ],
)
def test_a_file_passes_its_own_tool(command, monkeypatch):
    tool, *arguments = command.split()
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    monkeypatch.setenv("JITSERVE_MANAGEMENT_KEY", "key")
    monkeypatch.setenv("POSTGRES_PASSWORD", "password")
    subprocess.run([tool, *arguments], cwd=DOCKER, check=True)
