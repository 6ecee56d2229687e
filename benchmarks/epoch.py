"""A local epoch on edgefl's engines against PyTorch and JAX: `python -m benchmarks.epoch [MODEL ...]`.

All start from the same samples and weights, on one thread, and shuffle and step SGD with momentum. edgefl also converts
and normalises the uint8 samples. PyTorch indexes a tensor that was prepared beforehand, which is faster than a
DataLoader, and gets the fastest of its optimiser implementations and memory formats. JAX runs the whole epoch under
`jit` and `scan`. Epochs alternate, and the medians of their processor time are compared.

`python -m benchmarks.epoch threads` compares two threads with one, by the clock.
"""

import copy
import itertools
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from benchmarks import models
from benchmarks.jax_peer import jax_epochs
from benchmarks.timing import median_seconds, print_table, timer
from edgefl.compiler import compile_model, read_values
from edgefl.compiler.models import build_model
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data.samples import Samples
from edgefl_device.engines import OnnxEngine, choose_engine
from edgefl_device.engines.native.layer_list import read_layers
from edgefl_device.engines.native.layers import Convolution
from edgefl_device.program import Program

CLASSES, MEAN, DEVIATION = 10, 128.0, 64.0
REPEATS = int(os.environ.get("REPEATS", "9"))

Epoch = Callable[[], object]


@dataclass(frozen=True)
class Case:
    title: str
    model: Any
    shape: tuple[int, ...]
    samples: int  # a multiple of both batch sizes
    args: dict[str, Any] = field(default_factory=dict)
    in_jax: bool = True  # the peer has its layers

    def made(self) -> tuple[nn.Module, Samples]:
        random, count = np.random.default_rng(0), self.samples
        values, labels = random.integers(0, 256, (count, *self.shape), np.uint8), random.integers(0, CLASSES, count)
        data = Samples(values=values, rows=np.arange(count), labels=labels, classes=tuple(map(str, range(CLASSES))))
        return build_model(self.model, self.shape, CLASSES, self.args, seed=0), data


CASES = {
    "small-mlp": Case("MLP 64-32-10", "mlp", (64,), 6400, {"hidden": [32]}),
    "mlp": Case("MLP 784-128-10", "mlp", (784,), 2560),
    "lenet": Case("`lenet`, 1×28×28", "lenet", (1, 28, 28), 640),
    "cnn": Case("`cnn`, 3×32×32", "cnn", (3, 32, 32), 320),
    "ds-cnn": Case("`ds-cnn`, 40×49", "ds-cnn", (40, 49), 320),
    "cnn1d": Case("`cnn1d`, 6×128", "cnn1d", (6, 128), 1280),
    "resnet": Case("ResNet-8 with BatchNorm, 3×32×32", models.resnet, (3, 32, 32), 320),
    "mobilenet": Case("Four MobileNetV2 blocks, 3×32×32", models.mobilenet, (3, 32, 32), 320),
    "lstm": Case("LSTM of 32, 6×64", models.Lstm, (6, 64), 640),
    "transformer": Case("Transformer encoder, 6×128", models.Transformer, (6, 128), 640, in_jax=False),
}


def normalised(data: Samples) -> torch.Tensor:
    return (torch.from_numpy(data.batch(slice(None))) - MEAN) / DEVIATION


def torch_epoch(module: nn.Module, data: Samples, config: TrainingConfig, fused: bool, channels_last: bool) -> Epoch:
    x, y = normalised(data), torch.from_numpy(data.labels)
    module, start = copy.deepcopy(module), module.state_dict()
    if channels_last:
        module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        x = x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    def epoch() -> None:
        module.load_state_dict(start)
        optimizer = torch.optim.SGD(module.parameters(), config.learning_rate, config.momentum, fused=fused)
        for positions in torch.randperm(len(y)).split(config.batch_size):  # type: ignore[no-untyped-call]
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x[positions]), y[positions]).backward()  # type: ignore[no-untyped-call]
            optimizer.step()

    return epoch


def tuned_torch(module: nn.Module, data: Samples, config: TrainingConfig) -> Epoch:
    formats = [False, True] if any(isinstance(layer, nn.Conv2d) for layer in module.modules()) else [False]
    settings, trial = list(itertools.product((False, True), formats)), data.subset(np.arange(len(data) // 5))
    seconds = median_seconds(
        [timer(torch_epoch(module, trial, config, *each), time.process_time) for each in settings], 5
    )
    return torch_epoch(module, data, config, *settings[seconds.index(min(seconds))])


def operations(program: Program) -> int:
    """Those of a sample's products with weights by their definition, forward and back. Some kernels do fewer."""
    network, sizes, counts = read_layers(program).training, {slot.name: slot.size for slot in program.weights}, []
    for layer, (rows, columns, _) in zip(network.layers, network.shapes(program, program.shape)[1:], strict=True):
        names = [layer.weight] if isinstance(layer, Convolution) else getattr(layer, "weights", [])
        counts += [2 * rows * columns * sizes[name] for name in names]
    return 3 * sum(counts) - counts[0]  # nothing passes back from the first


def peak() -> float:
    """Operations a second, as the fastest of twenty large products in the BLAS that NumPy or torch brings."""
    square = np.ones((768, 768), np.float32)
    products = [lambda: square @ square, lambda: torch.from_numpy(square) @ torch.from_numpy(square)]
    with threadpool_limits(1):
        return 2 * 768**3 / min(timer(product, time.process_time)() for product in products * 20)


def rows(case: Case, most: float) -> Iterator[list[str]]:
    module, data = case.made()
    program = compile_model(module, data.shape, CLASSES)
    values, start = read_values(program, module, MEAN, DEVIATION), time.perf_counter()
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, EDGEFL_CACHE=empty):
        engines = [choose_engine(program, engine="native").engine, OnnxEngine(program)]
    compiling, work = time.perf_counter() - start, operations(program)
    first_loss = engines[0].train(values, data.subset(np.arange(10)), TrainingConfig(batch_size=10)).loss
    absent = nullcontext((first_loss, lambda size: math.inf))
    with jax_epochs(program, values, normalised(data).numpy(), data.labels) if case.in_jax else absent as peer:
        jax_loss, jax_seconds = peer
        np.testing.assert_allclose(jax_loss, first_loss, rtol=1e-4)
        for size in (10, 64):
            config = TrainingConfig(batch_size=size, momentum=0.9)
            epochs = [
                *(partial(engine.train, values, data, config) for engine in engines),
                tuned_torch(module, data, config),
            ]
            timers = [*(timer(epoch, time.process_time) for epoch in epochs), partial(jax_seconds, size)]
            first = median_seconds(timers, 1)
            if (jax := jax_seconds(size)) > 3 * first[2]:  # far behind torch, it is timed only once
                timers[3] = partial(float, jax)
            seconds = [each / len(data) for each in median_seconds(timers, REPEATS)]
            figures = [f"{1e6 * each:.3g}" if each < 1e-4 else f"{1e6 * each:,.0f}" for each in seconds]
            figures[3] *= case.in_jax
            share, ratio = work / seconds[0] / most, min(seconds[2:]) / seconds[0]
            yield [case.title, str(size), *figures, f"{ratio:.1f}×", f"{share:.0%}", f"{compiling:.1f} s"]


def thread_rows(case: Case) -> Iterator[list[str]]:
    module, data = case.made()
    program = compile_model(module, data.shape, CLASSES)
    values, config = read_values(program, module, MEAN, DEVIATION), TrainingConfig(momentum=0.9)
    engines = [choose_engine(program, engine="native", threads=threads).engine for threads in (1, 2)]
    for size in (10, 64):
        epochs = [partial(engine.train, values, data, replace(config, batch_size=size)) for engine in engines]
        one, two = median_seconds([timer(epoch) for epoch in epochs], 2 * REPEATS + 1)
        yield [case.title, str(size), f"{one / two:.2f}×"]


def main() -> None:
    torch.set_num_threads(1)
    cases = [CASES[name] for name in sys.argv[1:] if name != "threads"]
    if "threads" in sys.argv:
        print_table(
            ["Model", "Batch", "Two threads against one"],
            (row for case in cases or [CASES["cnn"]] for row in thread_rows(case)),
        )
        return
    most = peak()
    print(f"Microseconds a sample. The peak is {most / 1e9:.0f} GFLOPS. Compiling starts from an empty cache.\n")
    header = [
        "Model",
        "Batch",
        "Native",
        "ONNX Runtime",
        "PyTorch",
        "JAX",
        "Against the faster peer",
        "Of the peak",
        "Compiling",
    ]
    print_table(header, (row for case in cases or CASES.values() for row in rows(case, most)))


if __name__ == "__main__":
    main()
