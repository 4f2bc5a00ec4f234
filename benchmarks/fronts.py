"""Measures durable futures on PostgreSQL, with one front and with two. Needs wrk and initdb.

python -m benchmarks.fronts
"""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.stores import Postgres

from .load import Server, jitserve_command, serving
from .models import MODELS
from .serving import CALL, METHOD, ROUNDS, RUN, SECONDS, metric

# Every future that is accepted is then waited for, by one more request.
COLLECT_RESULTS = """
local ids, submit = {}, nil
function init() submit = wrk.format() end
function response(status, headers, body)
  if status == 202 then table.insert(ids, body:match('"id":"(%x+)"')) end
end
function request()
  local id = table.remove(ids)
  return id and wrk.format("GET", "/v1/futures/" .. id .. "?wait=30", nil, "") or submit
end
"""


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, living or not."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    own = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    try:
        return own + sum(cpu_seconds(int(child)) for child in children)
    except (FileNotFoundError, ProcessLookupError):  # One has just ended, and now counts in `own`.
        return cpu_seconds(pid)


def one_round(postgres: Postgres, url: str, fronts: list[Server], lua: str) -> list[float]:
    """Futures a second, and the seconds of CPU that each costs the database and the fronts."""

    def totals() -> list[float]:
        [(done,)] = postgres.query(url, "SELECT count(*) FROM futures WHERE state = 'done'")
        in_fronts = sum(cpu_seconds(front.process.pid) for front in fronts)
        return [done, time.perf_counter(), cpu_seconds(postgres.process.pid), in_fronts]

    def load(front: Server) -> None:
        front.wrk(f"{METHOD}/run-async", CALL, 64, SECONDS, lua)
        while metric(front, "jitserve_futures_unfinished"):
            time.sleep(0.01)

    before = totals()
    with ThreadPoolExecutor() as pool:
        list(pool.map(load, fronts))
    done, seconds, *costs = (b - a for a, b in zip(before, totals(), strict=True))
    return [done / seconds, *(cost / done for cost in costs)]


def measure(postgres: Postgres, folder: Path, count: int) -> list[list[float]]:
    url = postgres.new_database()
    flags = [folder / "mlp.pt", "--database-url", url, "--files-url", (folder / "files").as_uri()]
    with ExitStack() as running:
        commands = [jitserve_command(folder / str(number), *flags) for number in range(count)]
        fronts = [running.enter_context(serving(command)) for command in commands]
        for front in fronts:
            front.seconds_to_first_answer(RUN, CALL)
            front.wrk(RUN, CALL, 1, 1)
        return [
            max(one_round(postgres, url, fronts, lua) for _ in range(ROUNDS))
            for lua in ("", COLLECT_RESULTS)
        ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Postgres() as server:
        MODELS["mlp"].script().save(Path(scratch, "mlp.pt"))
        print("| Fronts | Results | Futures/s | Database CPU each, µs | Front CPU each, µs |")
        print("|---|---|---|---|---|")
        for count in (1, 2):
            rows = measure(server, Path(scratch), count)
            for results, (rate, *costs) in zip(("stored", "also fetched"), rows, strict=True):
                cells = [count, results, f"{rate:,.0f}", *(f"{each * 1e6:.0f}" for each in costs)]
                print("|", " | ".join(map(str, cells)), "|")
