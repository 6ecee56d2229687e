"""What the default job costs a real device: one person of har.npz, then ten times and a hundred times as much."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import edgefl
from benchmarks.timing import print_table
from tests.support.brokers import Mosquitto


def _row(x: np.ndarray, y: np.ndarray, args: dict[str, int]) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch, Mosquitto(folder := Path(scratch)) as broker:
        np.savez(folder / "own.npz", x=x, y=y)
        join = ["join", "--broker", broker.url, "--job", "job", "--id", "one", "--data", "own.npz", "--state", "state"]
        command = [sys.executable, "-c", WITH_COSTS, *join]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as device:
            job = {"fleet": {"min_devices": 1}, "model": {"args": args}}
            result = edgefl.serve(job, out=folder / "run", broker=broker.url)
            peak, seconds = re.findall(r"peak (\S+) (\S+)", device.communicate()[1])[0]
        features = json.loads((folder / "run" / "summary.json").read_text())["details"]["features"]
    moved = (f"{size / 1e6:.2f}" for size in (result.bytes_up, result.bytes_down))
    return [f"{len(x):,}", f"{features:,}", *moved, f"{int(peak) / 1e6:.0f}", f"{float(seconds):.1f}"]


WITH_COSTS = """
import atexit, sys, time
from edgefl.cli import main
from edgefl_device.support.process import peak_memory
atexit.register(lambda: sys.stderr.write(f"peak {peak_memory()} {time.process_time()}\\n"))
main()
"""


def costs(data: Path, seeds: range) -> None:
    with np.load(data / "har.npz") as har:
        own = har["group_train"] == har["group_train"][0]
        x, y = har["x_train"][own].astype(np.float32), har["y_train"][own]
    random = np.random.default_rng(0)

    def times(count: int) -> tuple[np.ndarray, np.ndarray]:
        copies = [x, *(x + np.float32(random.normal(0, 0.01, x.shape)) for _ in range(count - 1))]
        return np.concatenate(copies), np.tile(y, count)

    _row(x, y, {})  # fills the cache of machine code
    rows = (_row(*times(count), args) for count, args in ((1, {"features": 1000}), (1, {}), (10, {}), (100, {})))
    print_table(["Samples", "Features", "MB up", "MB down", "Peak MB", "Processor seconds"], rows)
