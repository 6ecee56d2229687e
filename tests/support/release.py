"""The release, taken from git history and run in processes of its own. Give it .npz files: it cannot read CSV here."""

import importlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest

from tests.support.programs import require

COMMIT = "c3eb277"
ROOT = Path(__file__).parents[2]

# An editable install puts today's code on every path, so each process first proves that it found the old.
_PROLOGUE = """
import importlib.util, sys
for package in ("edgefl", "edgefl_broker", "edgefl_device", "edgefl_kernels"):
    assert (origin := importlib.util.find_spec(package).origin).startswith({folder!r}), origin
sys.modules["clevercsv"] = None  # the release's dependency, which may or may not be installed
"""
_COMMAND = "from edgefl.cli import main; main()"
_CALL = """
import json, runpy
file, name, arguments, answer = sys.argv[1:]
result = runpy.run_path(file)[name](*json.loads(arguments))
with open(answer, "w") as out:
    json.dump(result, out, default=str)
"""


@cache
def release_folder():
    """The release's files. They lie in the test run's cache, which parallel workers share."""
    folder = Path(os.environ["EDGEFL_CACHE"], f"release-{COMMIT}")
    if not folder.exists():
        command = [require("git"), "archive", COMMIT, "edgefl", "broker", "device", "kernels"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"needs commit {COMMIT} in git history: {archive.stderr.decode().strip()}")
        folder.parent.mkdir(parents=True, exist_ok=True)
        unpacked = Path(tempfile.mkdtemp(dir=folder.parent))
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(unpacked, filter="data")
        with suppress(OSError):  # another worker was first
            unpacked.rename(folder)
    return folder


class Released:
    """A process that runs `code` under the release. Leaving the `with` block kills it."""

    def __init__(self, code, *arguments):
        folder = release_folder()
        path = os.pathsep.join(str(folder / part) for part in ("", "broker", "device", "kernels"))
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROLOGUE.format(folder=str(folder)) + code, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": path, "EDGEFL_CACHE": str(folder / "cache")},
            stdout=self._output,
            stderr=subprocess.STDOUT,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.output)  # pytest shows it where a test fails
        self._output.close()

    @property
    def output(self):
        self._output.seek(0)
        return self._output.read()

    def finish(self, seconds=200):
        """Wait for it to succeed, and return what it printed."""
        assert self.process.wait(seconds) == 0, self.output
        return self.output


def released_command(*arguments):
    """Start the release's `edgefl ARGUMENTS`."""
    return Released(_COMMAND, *arguments)


def released_device(job, url, device, data, state, *flags):
    """Start the release's `edgefl join`. `job` is the job's name."""
    login = ("--broker", url, "--job", job, "--id", device)
    return released_command("join", *login, "--data", data, "--state", state, "--patience", 100, *flags)


def released_coordinator(job_file, url, out, *flags):
    """Start the release's `edgefl serve`."""
    return released_command("serve", job_file, "--broker", url, "--out", out, *flags)


@contextmanager
def released_call(function, *arguments):
    """Start a function under the release, and give a function that waits for its result. Both travel as JSON.

    The function's file may import only what the release has, and nothing from `tests`.
    """
    file = importlib.import_module(function.__module__).__file__
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        with Released(_CALL, file, function.__name__, json.dumps(arguments, default=str), answer) as running:

            def result():
                running.finish()
                return json.loads(answer.read_text())

            yield result
