"""Runs `jitserve` in a fork of a process that has imported it, which is most of a start."""

import multiprocessing
import os
import sys

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    ["jitserve.api.cli", "jitserve.api.app", "jitserve.api.http.server", "psycopg"]
)


class ForkedCommand:
    """What the tests use of a `subprocess.Popen`."""

    def __init__(self, arguments, log_path, env, cwd):
        reader, writer = _forks.Pipe(duplex=False)
        with reader, writer:
            self.stdout = os.fdopen(os.dup(reader.fileno()))
            self._fork = _forks.Process(target=_run, args=(arguments, writer, log_path, env, cwd))
            self._fork.start()
        self.pid = self._fork.pid

    def send_signal(self, number):
        if self._fork.is_alive():
            os.kill(self.pid, number)

    def terminate(self):
        self._fork.terminate()

    def wait(self, timeout):
        self._fork.join(timeout)
        assert not self._fork.is_alive(), f"it still runs after {timeout} s"
        return self._fork.exitcode


def _run(arguments, stdout, log_path, env, cwd):
    from jitserve.api.cli import main

    os.dup2(stdout.fileno(), sys.stdout.fileno())
    with log_path.open("ab") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd or os.curdir)
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    sys.argv[1:] = arguments
    main()
