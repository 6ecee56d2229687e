"""A local epoch on edgefl's engine against PyTorch eager: `python -m benchmarks.epoch [MODEL ...]`.

Both sides start from the same uint8 samples and weights, on one thread, and shuffle, convert, normalise and step SGD
with momentum. PyTorch indexes a tensor that was converted and normalised beforehand, which is faster than a DataLoader,
and gets the fastest of its optimiser implementations and memory formats. Epochs alternate, and medians are compared.
"""

import copy
import itertools
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.timing import median_seconds, timer
from edgefl.compiler import compile_model, read_values
from edgefl.compiler.models import build_model
from edgefl_broker.protocol.recipe import Optimizer, Recipe
from edgefl_device.data.samples import Samples
from edgefl_device.engines import OnnxEngine

CLASSES, MEAN, DEVIATION = 10, 128.0, 64.0
REPEATS = 31

Epoch = Callable[[], object]


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    shape: tuple[int, ...]
    samples: int
    target: float
    args: dict[str, Any] = field(default_factory=dict)


SMALL_MLP = Case("MLP 64-32-10", "mlp", (64,), 6400, 6, {"hidden": [32]})
MLP = Case("MLP 784-128-10", "mlp", (784,), 2560, 2)
LENET = Case("`lenet`, 1×28×28", "lenet", (1, 28, 28), 640, 2)
CASES = [
    SMALL_MLP,
    MLP,
    LENET,
    Case("`cnn`, 3×32×32", "cnn", (3, 32, 32), 192, 1.3),
    Case("`ds-cnn`, 40×49", "ds-cnn", (40, 49), 320, 1.3),
    Case("`cnn1d`, 6×128", "cnn1d", (6, 128), 1280, 1.3),
]


def edgefl_epoch(module: nn.Module, data: Samples, recipe: Recipe) -> Epoch:
    program = compile_model(module, data.shape, CLASSES)
    engine, values = OnnxEngine(program), read_values(program, module, MEAN, DEVIATION)
    return lambda: engine.train(values, data, recipe)


def torch_epoch(module: nn.Module, data: Samples, recipe: Recipe, fused: bool, channels_last: bool) -> Epoch:
    x, y = (torch.from_numpy(data.batch(slice(None))) - MEAN) / DEVIATION, torch.from_numpy(data.labels)
    module, start = copy.deepcopy(module), module.state_dict()
    if channels_last:
        module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def epoch() -> None:
        module.load_state_dict(start)
        optimizer: torch.optim.Optimizer
        if recipe.optimizer == Optimizer.ADAM:
            optimizer = torch.optim.Adam(module.parameters(), recipe.learning_rate, fused=fused)
        else:
            optimizer = torch.optim.SGD(module.parameters(), recipe.learning_rate, recipe.momentum, fused=fused)
        for positions in torch.randperm(len(y)).split(recipe.batch_size):  # type: ignore[no-untyped-call]
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x[positions]), y[positions]).backward()  # type: ignore[no-untyped-call]
            optimizer.step()

    return epoch


def processor_seconds(epochs: Sequence[Epoch], repeats: int) -> list[float]:
    """Other programs disturb processor time less than they do the clock."""
    return median_seconds([timer(epoch, time.process_time) for epoch in epochs], repeats)


def row(case: Case, recipe: Recipe, *, samples: int, target: float | None) -> str:
    random = np.random.default_rng(0)
    values, labels = random.integers(0, 256, (samples, *case.shape), np.uint8), random.integers(0, CLASSES, samples)
    data = Samples(values=values, rows=np.arange(samples), labels=labels, classes=tuple("0123456789"))
    module = build_model(case.model, case.shape, CLASSES, case.args, seed=0)

    formats = [False, True] if any(isinstance(layer, nn.Conv2d) for layer in module.modules()) else [False]
    settings = list(itertools.product((False, True), formats))
    trial = data.subset(np.arange(min(samples, case.samples // 2)))
    trials = processor_seconds([torch_epoch(module, trial, recipe, *each) for each in settings], 7)
    best = settings[trials.index(min(trials))]

    peers = [torch_epoch(module, data, recipe, *each) for each in (best, settings[0])]
    repeats = REPEATS if samples == case.samples else 5
    ours, tuned, default = processor_seconds([edgefl_epoch(module, data, recipe), *peers], repeats)
    if default < tuned:
        tuned, best = default, settings[0]
    cells = [
        case.title,
        "Adam" if recipe.optimizer == Optimizer.ADAM else "SGD",
        str(recipe.batch_size),
        f"{samples:,}",
        f"{1e3 * ours:.1f}",
        f"{1e3 * tuned:.1f}",
        ", ".join(itertools.compress(("fused", "channels last"), best)) or "default",
        f"{tuned / ours:.2f}×",
        "" if target is None else f"{target:g}×" + ("" if tuned / ours >= target else ", missed"),
        f"{default / ours:.2f}×",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    torch.set_num_threads(1)
    cases = [case for case in CASES if case.model in sys.argv[1:]] or CASES
    print(
        "| Model | Optimiser | Batch | Samples | edgefl, ms | PyTorch, ms | With | Ratio | Target | To its defaults |"
    )
    print("|---|---|--:|--:|--:|--:|---|--:|---|--:|")
    for case, batch_size in itertools.product(cases, (10, 64)):
        print(
            row(case, Recipe(batch_size=batch_size, momentum=0.9), samples=case.samples, target=case.target), flush=True
        )
    if MLP in cases:
        adam = Recipe(batch_size=32, optimizer=Optimizer.ADAM, learning_rate=1e-3)
        print(row(MLP, adam, samples=MLP.samples, target=None), flush=True)
    if LENET in cases:
        print(row(LENET, Recipe(batch_size=64, momentum=0.9), samples=10 * LENET.samples, target=LENET.target))


if __name__ == "__main__":
    main()
