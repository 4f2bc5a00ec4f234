"""The config file, and the sources that it may name."""

import gzip
import hashlib
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import trustme

from jitserve.service.repository.config_file import ConfigFile
from tests.api.server import ForkedServer, run_command
from tests.api.torchserve.archives import make_archive
from tests.api.triton.models import X_TO_Y, Scale, write_model
from tests.programs import adding, mlp

UPLOAD_BYTES = 100_000
BASE = """
max_versions = 7

[modules.adder]
path = "adder.py"

[modules.net]
path = "net.pt"
batch = ["forward"]
max_batch_size = 4
warm_up = ["x.npy"]
processor = "shout.py"
"""
SHOUT = """
from jitserve.api.processors import Processor

class processor(Processor):
    async def process(self, request):
        return request.text.upper() + "{}"
"""
UNDOING = """
import asyncio, os, time
from jitserve.api.processors import Processor

time.sleep({import_seconds})

class processor(Processor):
    async def process(self, request):
        while not os.path.exists(request.query.get("gate", "/")):
            await asyncio.sleep(0.02)
        return await request.run(request.json()) - {amount}
"""
UNDONE = '[modules.adder]\npath = "adder.py"\nprocessor = "undo.py"\n'
PROCESS = "/v1/modules/adder/methods/forward/process"


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def site(authority):
    """An HTTPS server of the files in `site.files`, which notes each request in `site.asked`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            web.asked.append((self.path, self.headers["authorization"]))
            self.send_response(200 if self.path in web.files else 404)
            for header in web.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(web.files.get(self.path, b""))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.socket = context.wrap_socket(web.socket, server_side=True)
        web.files, web.asked, web.url = {}, [], f"https://127.0.0.1:{web.server_port}"
        web.headers = {}
        threading.Thread(target=web.serve_forever).start()
        yield web
        web.shutdown()


@pytest.fixture(scope="module")
def running(tmp_path_factory, authority, site):
    folder = tmp_path_factory.mktemp("config")
    mlp().save(folder / "net.pt")
    np.save(folder / "x.npy", np.ones((1, 4), np.float32))
    authority.cert_pem.write_to_path(folder / "authority.pem")
    (folder / "jitserve.toml").touch()
    env = {"SSL_CERT_FILE": str(folder / "authority.pem"), "HF_ENDPOINT": site.url, "HF_TOKEN": "t"}
    flags = ["--config", folder / "jitserve.toml", "--max-upload-bytes", UPLOAD_BYTES]
    with ForkedServer(folder, *flags, env=env) as server:
        yield server


@pytest.fixture
def server(running):
    (running.directory / "adder.py").write_text(adding(1))
    (running.directory / "shout.py").write_text(SHOUT.format("!"))
    for name in ("adder", "net"):
        running.http.delete(f"/v1/modules/{name}")
    assert apply(running, BASE) is None
    return running


def apply(server, text):
    """The reason for a refusal, if there is one."""
    (server.directory / "jitserve.toml").write_text(text)
    outcome = server.reload("config applied")
    assert outcome["event"] != "reload failed", outcome["exception"]
    return outcome.get("reason")


def versions(server):
    modules = server.http.get("/v1/modules").json()["modules"]
    return {each["name"]: each["versions"] for each in modules}


def shouted(server):
    return server.http.post("/predictions/net", content="hi").text


def test_a_module_gets_its_options_warm_up_and_processor(server):
    for _ in range(2):
        assert server.http.get("/v1/modules/net/methods/forward/debug-state").json()["is_optimized"]
        assert server.http.get("/v1/modules/net").json()["options"]["max_batch_size"] == 4
        assert shouted(server) == "HI!"
        assert server.register("adder", adding(5))
        before = versions(server)
        server.crash_and_restart()
        assert (versions(server), server.run("adder", "forward", 0)) == (before, 5)


def test_a_file_that_is_empty_or_cut_short_loses_nothing(server):
    uploaded = server.register("adder", adding(5))["version"]
    server.http.patch("/v1/modules/adder", json={"shadow": uploaded - 1})
    before = server.http.get("/v1/modules").json()
    assert "is empty" in apply(server, "") and shouted(server) == "HI!"
    assert apply(server, BASE.partition("[modules.adder]")[0]) is None
    assert versions(server) == {} and server.post("adder", "forward", 0).status_code == 404
    server.crash_and_restart()
    assert apply(server, BASE.replace("net.pt", "absent.pt")) and versions(server) == {}
    assert apply(server, BASE) is None
    assert server.http.get("/v1/modules").json() == before
    assert (server.run("adder", "forward", 0), shouted(server)) == (5, "HI!")


def test_a_withdrawn_module_can_be_deleted_or_taken_over_by_an_upload(server):
    stored = server.data_dir / "files" / server.http.get("/v1/modules/net").json()["digest"]
    assert apply(server, "[modules]") is None and stored.exists()
    assert server.http.delete("/v1/modules/net").status_code == 204 and not stored.exists()
    created = server.http.put("/v1/modules/adder?default=false", content=adding(7))
    assert created.status_code == 201 and apply(server, "[modules]") is None
    assert server.run("adder", "forward", 0) == 7


def test_sighup_applies_changes_and_no_request_fails(server):
    server.register("uploaded", adding(9))
    stop, answers = threading.Event(), set()

    def call():
        while not stop.is_set():
            answers.add(server.run("adder", "forward", 0))

    with ThreadPoolExecutor() as pool:
        calling = pool.submit(call)
        try:
            (server.directory / "shout.py").write_text(SHOUT.format("?!"))
            for amount in (2, 3):
                (server.directory / "adder.py").write_text(adding(amount))
                assert apply(server, BASE) is None
            assert shouted(server) == "HI?!"
            assert apply(server, BASE.partition("[modules.net]")[0]) is None
        finally:
            stop.set()
        calling.result()
    assert 3 in answers and versions(server).keys() == {"adder", "uploaded"}
    assert "max_versions" in server.log, "a changed setting needs a restart, and the log says so"
    server.http.delete("/v1/modules/uploaded")


def write_pair(server, amount, import_seconds=0):
    """A model and a processor that give 0 for 0, but only with each other."""
    (server.directory / "adder.py").write_text(adding(amount))
    undoing = UNDOING.format(amount=amount, import_seconds=import_seconds)
    (server.directory / "undo.py").write_text(undoing)


def test_a_model_and_its_processor_change_together(server):
    write_pair(server, 1)
    assert apply(server, UNDONE) is None
    stop, answers = threading.Event(), set()

    def call():
        while not stop.is_set():
            answers.add(server.http.post(PROCESS, json=0).text)

    with ThreadPoolExecutor() as pool:
        calling = pool.submit(call)
        try:
            for amount, more in ((20, ""), (300, ""), (4000, "default = false")):
                write_pair(server, amount)
                assert apply(server, UNDONE + more) is None
        finally:
            stop.set()
        calling.result()
    for number in versions(server)["adder"]:
        answers.add(server.http.post(PROCESS, params={"version": number}, json=0).text)
    assert answers == {"0"}


def test_a_processors_futures_outlive_failed_starts_and_a_withdrawal(server, tmp_path):
    def submit(gate):
        query = {"gate": str(tmp_path / gate)}
        return server.http.post(f"{PROCESS}-async", params=query, json=7).json()["id"]

    write_pair(server, 1, import_seconds=0.3)
    assert apply(server, UNDONE) is None
    future = submit("first")
    server.kill()
    (tmp_path / "first").touch()
    (config := server.directory / "jitserve.toml").write_text(UNDONE.replace("adder.py", "x.py"))
    flags = ["--config", config, "--data-dir", server.data_dir, "--port", 0]
    assert "modules.adder.path" in run_command("serve", *flags).stderr
    config.write_text(UNDONE)
    server.start()
    assert server.future(future).get("stack") == [7]

    futures = [submit("second") for _ in range(40)]
    assert server.state(futures[-1]) == "pending" and apply(server, "[modules]") is None
    (tmp_path / "second").touch()
    assert [server.future(each).get("stack") for each in futures] == [[7]] * 40


def test_a_declared_version_can_wait_for_its_turn(server):
    (server.directory / "adder.py").write_text(adding(2))
    assert apply(server, BASE.replace('"adder.py"', '"adder.py"\ndefault = false')) is None
    waiting = versions(server)["adder"]
    assert server.run("adder", "forward", 0) == 1
    assert apply(server, BASE) is None
    assert (server.run("adder", "forward", 0), versions(server)["adder"]) == (2, waiting)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_versions", "max-versions", "max-versions: there is no such key; did you mean max_v"),
        ("= 7", "= -1", "max_versions: Input should be greater than 0"),
        ("= 7", "= true", "max_versions: it cannot be true"),
        ("= 7", "= seven", "line 2"),
        ("= 7", "=\N{NO-BREAK SPACE}7", "(at line 2, column 15): it has a NO-BREAK SPACE there"),
        ("max_batch_size = 4", "port = 1", "modules.net.port: it is a setting of the server"),
        ("size = 4", 'size = "4"', "modules.net.max_batch_size: Input should be a valid integer"),
        ('path = "net.pt"', "", "modules.net.path: Field required"),
        ("net.pt", "absent.pt", "modules.net.path: [Errno 2]"),
        ("net.pt", "x.npy", "modules.net.path: "),
        ("net.pt", "ftp://127.0.0.1/net.pt", "modules.net.path: a source is a path, https"),
        ("batch =", f'sha256 = "{"0" * 64}"\nbatch =', "modules.net.sha256: the source's SHA-256"),
        ('["forward"]', '["backward"]', "modules.net: cannot batch the method 'backward'"),
        ('["x.npy"]', "[1, 2]", "modules.net.warm_up: "),
        ('"shout.py"', '"net.py"', "modules.net.processor: "),
        ('"shout.py"', '{absent = "shout.py"}', "modules.net.processor: net has no method"),
        ("modules.net", 'modules."a b"', "modules.\"a b\": 'a b' cannot name a module"),
    ],
)
def test_a_mistake_names_its_key_before_anything_changes(server, old, new, message):
    before = versions(server)
    (server.directory / "adder.py").write_text(adding(2))
    assert message in apply(server, BASE.replace(old, new))
    assert (versions(server), shouted(server)) == (before, "HI!")


def test_settings_come_from_the_file_unless_a_flag_or_variable_gives_them(tmp_path):
    config = tmp_path / "jitserve.toml"
    config.write_text("max_sessions = 1\nmax_futures = 1\nmax_request_bytes = 1\nport = 1\n")
    env = {"JITSERVE_MAX_REQUEST_BYTES": "1000"}
    with ForkedServer(tmp_path, "--config", config, "--max-futures", 5, env=env) as server:
        server.register("m", adding(1))
        assert [server.submit("m", "forward", 0) for _ in range(2)]
        statuses = [server.http.post("/v1/modules/m/sessions").status_code for _ in range(2)]
        assert statuses == [201, 429]
    config.write_text('data_dir = "new"\nrunner = "cloud"')
    refused = run_command("serve", "--config", config)
    assert refused.returncode == 1 and "jitserve.toml: runner: " in refused.stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_may_come_from_windows(tmp_path, encoding):
    text = f'data_dir = "données"\nlimits = {{zip_entries = 5}}\n{BASE}'
    (tmp_path / "j.toml").write_text(text, encoding, newline="\r\n")
    config = ConfigFile.read(tmp_path / "j.toml")
    assert config.settings["data_dir"] == tmp_path / "données"
    assert config.settings["limits"] == ["zip_entries=5"] and [*config.modules] == ["adder", "net"]


def test_a_source_may_be_another_servers_model(server):
    make_archive(server.directory, "packed", Scale(2.0), files={})
    write_model(server.directory, "folder", X_TO_Y, {3: Scale(3.0)})
    text = '[modules.a]\npath = "packed.mar"\nwarm_up = [[1.0]]\n[modules.b]\npath = "folder"'
    assert apply(server, text) is None
    assert [server.run(name, "forward", [1.0])["data"] for name in "ab"] == [[2], [3]]


def test_sources_are_fetched_and_a_pinned_one_only_once(server, site):
    pinned, hub = adding(1).encode(), "/owner/models/resolve/v2/sub/m.py"
    site.files |= {"/m.py?secret": pinned, hub: adding(2).encode()}
    text = f"""
        modules.web.path = "{site.url}/m.py?secret"
        modules.web.sha256 = "{hashlib.sha256(pinned).hexdigest().upper()}"
        modules.hub.path = "hf://owner/models@v2/sub/m.py"
    """
    assert apply(server, text) is None
    assert site.asked == [("/m.py?secret", None), (hub, "Bearer t")]
    site.files.clear()
    assert apply(server, text) is None, "what was fetched before goes on serving"
    assert [server.run(name, "forward", 0) for name in ("web", "hub")] == [1, 2]
    assert site.asked[2:] == [(hub, "Bearer t")]
    refusal = apply(server, text.replace("m.py?", "n.py?"))
    assert "modules.web.path: 127.0.0.1 answered 404" in refusal and "secret" not in server.log
    assert not [*server.data_dir.glob("incoming/tmp*")]


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"#" * (UPLOAD_BYTES + 1), {}),
        (b"", {"content-length": UPLOAD_BYTES + 1}),
        (gzip.compress(b"#" * (UPLOAD_BYTES + 1)), {"content-encoding": "gzip"}),
    ],
    ids=["streamed", "declared", "compressed"],
)
def test_a_download_is_limited_as_an_upload_is(server, site, monkeypatch, body, headers):
    monkeypatch.setattr(site, "headers", headers)
    monkeypatch.setattr(site, "asked", [])
    monkeypatch.setattr(site, "files", {"/m.py": body, "/a/b/resolve/main/m.py": body})
    for source in (f"{site.url}/m.py", "hf://a/b/m.py"):
        refusal = apply(server, BASE.replace("adder.py", source))
        assert (
            f"modules.adder.path: it exceeds the limit max_upload_bytes={UPLOAD_BYTES}" in refusal
        )
    assert server.run("adder", "forward", 0) == 1 and not [*server.data_dir.glob("incoming/tmp*")]


def test_a_download_that_a_crash_cut_short_is_cleared(server):
    (left := server.data_dir / "incoming" / "tmp-download").mkdir()
    (left / "m.py").touch()
    server.crash_and_restart()
    assert server.run("adder", "forward", 0) == 1 and not left.exists()


def test_a_module_may_leave_the_file_to_be_a_path(start_server, tmp_path):
    (source := tmp_path / "m.py").write_text(adding(1))
    (config := tmp_path / "j.toml").write_text('modules.m.path = "m.py"')
    server = start_server("--config", config)
    config.write_text("[modules]")
    server.arguments.append(str(source))
    server.crash_and_restart()
    assert server.run("m", "forward", 0) == 1


def test_a_source_may_be_in_a_bucket(s3, start_server, tmp_path):
    bucket = s3.new_bucket()
    s3.client.put_object(Bucket=bucket, Key="models/m.py", Body=adding(4).encode())
    (tmp_path / "j.toml").write_text(f'modules.m.path = "s3://{bucket}/models/m.py"')
    server = start_server("--config", tmp_path / "j.toml", "--max-upload-bytes=1000", env=s3.env)
    s3.client.put_object(Bucket=bucket, Key="models/large.py", Body=b"#" * 1001)
    (tmp_path / "j.toml").write_text(f'modules.m.path = "s3://{bucket}/models/large.py"')
    assert "max_upload_bytes=1000" in server.reload("config applied")["reason"]
    assert server.run("m", "forward", 0) == 4
