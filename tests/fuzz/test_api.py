"""Schemathesis, on every route of the OpenAPI document. FUZZ_EXAMPLES sets how many for each."""

import os
import subprocess
import sys

from tests.api.server import Server
from tests.fuzz.seeds import SERVED

# Known names get some calls past the 404. A deadline or a model that is not ready is no fault.
CONFIG = """
[checks.not_a_server_error]
expected-statuses = ["2xx", "3xx", "4xx", 503, 504]

[parameters]
"path.name" = "m"
"path.method" = "mixed"
"query.wait" = 0
"""


def test_no_request_is_a_server_error(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with Server(tmp_path) as server:
        server.register("m", SERVED)
        examples = os.environ.get("FUZZ_EXAMPLES", "4")
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["--checks=not_a_server_error", "--phases=fuzzing", "--mode=all", "--seed=1"]
        command += [f"--max-examples={examples}", "--suppress-health-check=all"]
        command += ["--exclude-method=DELETE", "--max-redirects=0", "--request-timeout=120"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not [entry for entry in server.log_entries if entry["level"] == "error"]
