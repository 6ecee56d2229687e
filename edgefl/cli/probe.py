"""The measuring process. It reads a request as JSON, and answers likewise."""

import importlib
import json
import signal
import sys

import typer

from edgefl.cli import app
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.profile.measure import Measurement, Probe
from edgefl_device.profile.replay import RefusedError


def load_what_join_loads() -> None:
    group = typer.main.get_command(app)
    group.commands["join"].make_context("join", ["--job", "job", "--data", "."])  # type: ignore[attr-defined]
    importlib.import_module("edgefl.commands.join")


def answer(request: Probe) -> dict[str, object]:
    try:
        return {"profile": Measurement(request).profile()}
    except RefusedError as error:
        return {"refused": error.reason}
    except EdgeflError as error:
        return {"error": str(error)}
    except MemoryError:
        return {"error": "This machine has too little memory for that many samples."}


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the parent's to report
    log.addFilter(lambda record: record.module != "worker")  # the profile says it once
    load_what_join_loads()
    json.dump(answer(Probe(**json.load(sys.stdin))), sys.stdout)
