"""The native engine under another Python, which needs no torch: `python -m benchmarks.foreign_engine PYTHON [MODELS]`.

torch takes two steps on each of some random models here. That Python compiles them, and must take the same steps.
It must also predict as ONNX Runtime does here, with a transformer, wide convolutions and each default learner.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data.samples import Samples
from edgefl_device.engines import choose_engine
from edgefl_device.engines.model_file import ModelFile
from edgefl_device.program import Program, Values

RECIPE = TrainingConfig(batch_size=7, learning_rate=0.1, momentum=0.9)


def models(count: int) -> Iterator[tuple[str, Any, tuple[int, ...]]]:
    import torch
    from torch import nn

    from benchmarks.models import Transformer
    from tests.support.native import random_model
    from tests.support.training import CLASSES

    yield from ((str(seed), *random_model(seed)) for seed in range(count))
    torch.manual_seed(0)
    yield "transformer", Transformer((6, 32), CLASSES, dropout=0), (6, 32)
    wide = [layer for inputs in (2, 32) for layer in (nn.Conv2d(inputs, 32, 3, padding=1), nn.Tanh())]
    yield "winograd", nn.Sequential(*wide, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, CLASSES)), (2, 16, 16)


def write_case(module: Any, shape: tuple[int, ...], path: Path) -> None:
    from edgefl.compiler import compile_model, read_values
    from tests.support.training import CLASSES, random_samples, torch_training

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


def check_file(path: Path) -> None:
    case, model = np.load(path.with_suffix(".npz")), ModelFile(path.read_bytes(), compiles=True)
    error = np.abs(model.scores_of(case["x"]) - case["scores"]).max() / np.abs(case["scores"]).max()
    print(f"{case['title']}: within {error:.1e} of ONNX Runtime", flush=True)
    if not model.is_native or not error <= 5e-3:  # one step of a filter may fall on the other side of its cut
        sys.exit("That is not native, or more than 5e-3.")


def main(python: str, count: str = "4") -> None:
    from benchmarks.predict import files
    from edgefl_device.engines.onnx.session import open_model

    with tempfile.TemporaryDirectory() as folder:
        for name, module, shape in models(int(count)):
            write_case(module, shape, path := Path(folder, f"{name}.npz"))
            subprocess.run([python, "-m", "benchmarks.foreign_engine", path], check=True)
        for title, file in islice(files(), 5):
            x = np.random.default_rng(0).standard_normal((5, *ModelFile(file).shape), np.float32)
            np.savez(Path(folder, "model.npz"), title=title, x=x, scores=open_model(file, 1).run(None, {"x": x})[0])
            (path := Path(folder, "model.onnx")).write_bytes(file)
            subprocess.run([python, "-m", "benchmarks.foreign_engine", path], check=True)


if __name__ == "__main__":
    check = {".npz": check_case, ".onnx": check_file}.get(Path(sys.argv[1]).suffix)
    check(Path(sys.argv[1])) if check else main(*sys.argv[1:])
