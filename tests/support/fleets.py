"""Small jobs, and real fleets whose devices are threads or processes."""

import json
import subprocess
import sys
import threading
from concurrent.futures import Future

import numpy as np
import safetensors.numpy

import edgefl
from edgefl.job import load_job
from edgefl.splits import write_split


def small_job(*overrides, **tables):
    """Three rounds on digits, over four skewed devices."""
    keys = {
        "name": "test",
        "rounds": 3,
        "model": {"source": "mlp", "args": {"hidden": [16]}},
        "data": {"source": "digits"},
        "split": {"kind": "dirichlet", "devices": 4},
        "training": {"batch_size": 32, "learning_rate": 0.1},
        "fleet": {"min_devices": 4, "round_timeout": 200},
    }
    return load_job({name: table for name, table in (keys | tables).items() if table is not None}, overrides)


def deployed(job, folder):
    """The job as `serve` takes it, and each device's data file."""
    files = write_split(job, folder)
    overrides = [f"data.test={folder / 'test.npz'}"] if (folder / "test.npz").exists() else []
    if (folder / "shared.npz").exists():
        overrides.append(f"strategy.shared={folder / 'shared.npz'}")
    return load_job(job, overrides), files


def in_thread(function, *args, **kwargs):
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def join_all(job, url, data, folder, **options):
    """A device thread for each entry of `data`, with its state in folder/ID."""
    options = {"patience": 100} | options
    return {
        device: in_thread(edgefl.join, broker=url, job=job.name, id=device, data=own, state=folder / device, **options)
        for device, own in data.items()
    }


def serve_with_threads(job, url, data, folder, **options):
    """Run to the end in folder/run, with the devices' state in folder/state."""
    devices = join_all(job, url, data, folder / "state", **options)
    result = edgefl.serve(job, out=folder / "run", broker=url)
    for device in devices.values():
        device.result(60)
    return result


def command(*arguments):
    return [sys.executable, "-m", "edgefl", *map(str, arguments)]


def run_command(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300, check=False, **options)


def metrics(run, name="metrics.jsonl"):
    return [json.loads(line) for line in (run / name).read_text().splitlines()]


def weights(run, name="weights.safetensors"):
    """All of a run's final tensors as one vector."""
    tensors = safetensors.numpy.load_file(run / name)
    return np.concatenate([tensors[key].ravel() for key in sorted(tensors)])
