import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[3] / "docs"


def output_of(code):
    """A new process has none of the operators that other tests register."""
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=DOCS, capture_output=True, text=True, check=True).stdout


def test_the_list_of_operators_is_current():
    rendered = output_of("import write_operators; print(write_operators.render(), end='')")
    assert (DOCS / "operators.md").read_text() == rendered, "run python docs/write_operators.py"


def test_the_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "operators.md").read_text(), re.DOTALL)
    assert output_of(f"{example}print(module(np.array(99.0)))") == "2.0\n"
