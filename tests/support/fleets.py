"""Small jobs, and real fleets whose devices are threads or processes."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import Future

import numpy as np
import safetensors.numpy

import edgefl
from edgefl.commands.split import write_split
from edgefl.job import load_job

STRATEGIES = {
    name: [f"strategy.{key}" for key in f"name={name.partition('/')[0]} {keys}".split()]
    for name, keys in {
        "fedavg": "head=closed-form",
        "fedprox": "mu=0.1",
        "scaffold": "",
        "fednova": "aggregate=trimmed-mean trim=0.25",
        "fedadam": "",
        "ifca": "clusters=2",
        "sharing": "warm_up_epochs=2",
        "bherd": "base=scaffold",
        "fedconcat": "clusters=2 head_rounds=2",
        "fedconcat/id": "clusters=2 infer_labels=true head=closed-form",
        "fedproto": "prototype_weight=0.1",
        "protonorm": "prototype_weight=0.1",
        "alone": "",
        "soap": "",
        "fedbuff": "buffer=4",
    }.items()
}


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


def results(run):
    """The bytes of each model that a run left."""
    models = {path.name: path.read_bytes() for path in run.rglob("*.onnx")}
    assert models
    return models


def until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def write_job(job, path):
    """The job as a file. For these values, JSON is TOML."""

    def lines(table, prefix):
        for key, value in table.items():
            yield from (
                lines(value, f"{prefix}{key}.") if isinstance(value, dict) else [f"{prefix}{key} = {json.dumps(value)}"]
            )

    path.write_text("\n".join(lines(job.model_dump(mode="json", exclude_unset=True), "")))
    return path
