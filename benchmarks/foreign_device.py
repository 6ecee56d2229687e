"""Trains with a device on another Python, such as an emulated Arm one, and checks the result against a simulation.

With --installed, that Python uses its own edgefl, and the base install's other commands are tried too.
"""

import os
import subprocess
import sys

import numpy as np

import edgefl
from benchmarks.fleets import Bench, bench
from tests.support.fleets import deployed, small_job, weights, write_job

_TOLERANCE = 1e-4
_IMPORT_ALL = """
import importlib, pkgutil
for name in ("edgefl_broker", "edgefl_device", "edgefl_kernels"):
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
        if not module.name.endswith("embedded_process"):  # the coordinator's
            importlib.import_module(module.name)
"""


def try_commands(live: Bench, python: list[str]) -> None:
    """On what the round left."""

    def run(*arguments: object, status: int = 0) -> None:
        done = subprocess.run([*python, *map(str, arguments)], capture_output=True, text=True, check=False)
        if done.returncode != status or "Traceback" in done.stderr:
            sys.exit(f"{arguments} ended with {done.returncode}:\n{done.stderr[-3000:]}")

    folder = live.folder
    edgefl.compile_job(write_job(small_job(), folder / "small.toml"), out=folder / "small.edgefl")
    os.environ.pop("PYTHONPATH", None)  # which the processes that these start would heed
    run("-c", _IMPORT_ALL)
    run("-m", "edgefl", "join", status=2)
    for arguments in (
        ["--help"],
        ["join", "--help"],
        ["status", live.run],
        ["predict", folder / "state", folder / "data/test.npz", "--table"],
        ["profile", folder / "small.edgefl"],
        ["broker", "init", folder / "broker", "--host", "broker.test"],
    ):
        run("-m", "edgefl", *arguments)
    print("Every module imports, and help, status, predict, profile and broker run.")


def main(executable: str, *flags: str) -> None:
    python = [executable, *["-I"] * ("--installed" in flags)]
    tables = {"model": {"source": "cnn"}, "data": {"source": "digits", "shape": [1, 8, 8]}}
    fleet = ("split.devices=1", "fleet.min_devices=1", "fleet.codec=float32", "fleet.round_timeout=3000")
    patient = "fleet.heartbeat=60"  # under emulation, one call may keep the interpreter to itself for long
    simulated = small_job(*fleet, patient, "rounds=1", "strategy.name=bherd", "training.batch_size=128", **tables)
    with bench() as live:
        job, files = deployed(simulated, live.folder / "data")
        options = ["--broker", live.broker.url, "--job", job.name, "--id", "device-0", "--data", files["device-0"]]
        coordinator = live.serve(job)
        if live.start([*python, "-m", "edgefl", "join", *map(str, options), "--state", f"{live.folder}/state"]).wait():
            sys.exit((live.folder / "log").read_text()[-3000:])
        live.finish(coordinator)
        reference = edgefl.simulate(simulated, out=live.folder / "simulated", workers=1, report=False)
        difference = np.abs(weights(live.run) - weights(reference.folder)).max()
        print(f"The device's herded CNN round differs from this machine's by at most {difference:.1e}.")
        if not difference < _TOLERANCE:
            sys.exit(f"That is over {_TOLERANCE}.")
        if "--installed" in flags:
            try_commands(live, python)


if __name__ == "__main__":
    main(*sys.argv[1:])
