"""The native engine under another Python, which needs no torch: `python -m benchmarks.foreign_engine PYTHON [MODELS]`.

torch takes two steps on each of some random models here. That Python compiles them, and must take the same steps.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data.samples import Samples
from edgefl_device.engines import choose_engine
from edgefl_device.program import Program, Values

RECIPE = TrainingConfig(batch_size=7, learning_rate=0.1, momentum=0.9)


def write_case(seed: int, path: Path) -> None:
    from edgefl.compiler import compile_model, read_values
    from tests.support.native import random_model
    from tests.support.training import CLASSES, random_samples, torch_training

    module, shape = random_model(seed)
    program, data = compile_model(module, shape, CLASSES), random_samples(12, shape)
    start, end = (read_values(program, each, 0, 1) for each in (module, torch_training(module, data, RECIPE)[0]))
    blobs = {"program": np.frombuffer(program.data, np.uint8), "layers": np.frombuffer(program.layers, np.uint8)}
    np.savez(path, **blobs, **vars(start), x=data.values, y=data.labels, expected=np.append(end.weights, end.buffers))


def check_case(path: Path) -> None:
    case = np.load(path)
    choice = choose_engine(Program.from_bytes(case["program"].tobytes(), case["layers"].tobytes()), engine="native")
    data = Samples(values=case["x"], rows=np.arange(len(case["y"])), labels=case["y"], classes=("a", "b", "c"))
    end = choice.engine.train(Values(case["weights"], case["buffers"], case["constants"]), data, RECIPE).values
    error = np.abs(np.append(end.weights, end.buffers) - case["expected"]).max()
    print(f"Model {path.stem} on {choice}: within {error:.1e} of torch", flush=True)
    if not error <= 1e-5:
        sys.exit("That is more than 1e-5.")


def main(python: str, models: str = "4") -> None:
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(int(models)):
            write_case(seed, path := Path(folder, f"{seed}.npz"))
            subprocess.run([python, "-m", "benchmarks.foreign_engine", path], check=True)


if __name__ == "__main__":
    check_case(Path(sys.argv[1])) if sys.argv[1].endswith(".npz") else main(*sys.argv[1:])
