"""Runs JAX as a peer, on one core."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.environments import peer_python
from edgefl_device.program import Program, Values
from edgefl_device.support.payloads import Floats


@contextmanager
def jax_epochs(
    program: Program, values: Values, x: Floats, labels: np.ndarray
) -> Iterator[tuple[float, Callable[[int], float]]]:
    """The loss of the first ten normalised samples, and a function that times an epoch at a batch size."""
    here = Path(__file__).parent
    command = [peer_python("JAX", here / "requirements.txt"), here / "epoch.py"]
    environment = os.environ | {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false", "JAX_PLATFORMS": "cpu"}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "weights.npz"), **{slot.name: slot.view(values.weights) for slot in program.weights})
        np.savez(Path(folder, "data.npz"), x=x, labels=labels)
        Path(folder, "layers.json").write_bytes(program.layers)
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, text=True) as process:

            def seconds(batch_size: int) -> float:
                assert process.stdout
                print(batch_size, file=process.stdin, flush=True)
                return float(process.stdout.readline())

            yield seconds(0), seconds
