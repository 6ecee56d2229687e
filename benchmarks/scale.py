"""1,000 and 10,000 simulated devices, each with six Fashion-MNIST pictures, on one worker."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import edgefl
from benchmarks.fleets import lenet_job
from benchmarks.timing import print_table
from edgefl.job import load_job
from edgefl.simulation.datasets import load_source
from edgefl_device.support.process import peak_memory
from tests.support.fleets import metrics


def measure(devices: int, each: int) -> None:
    """Print this process's peak memory and a round's seconds. The first round compiles, so it is left out."""
    job = load_job(lenet_job(rounds=4, split={"devices": devices}, fleet={"evaluate_every": 100}))
    train = load_source(job.data)[0].subset(np.arange(devices * each))
    with tempfile.TemporaryDirectory() as folder:
        data = (train.stored(slice(None)), train.labels)
        edgefl.simulate(job, out=folder, data=data, overrides=["data.validation=0"], workers=1)
        print(peak_memory(), statistics.median(line["seconds"] for line in metrics(Path(folder))[1:]))


def row(devices: int, each: int) -> list[str]:
    printed = subprocess.check_output([sys.executable, "-m", "benchmarks.scale", str(devices), str(each)])
    memory, seconds = map(float, printed.split())
    return [f"{devices:,}", str(each), f"{memory / 1e6:.0f} MB", f"{seconds:.2f} s"]


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*map(int, sys.argv[1:]))
    else:
        sizes = ((1000, 60), (1000, 6), (10_000, 6))
        print_table(["Devices", "Samples each", "Peak memory", "A round"], (row(*size) for size in sizes))
