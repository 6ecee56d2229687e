"""Runs a freshly compiled engine beside the program's own graphs, on made-up values. The graphs are the reference."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines.agreement import differing, nudged, unsteadiness
from edgefl_device.engines.base import Engine
from edgefl_device.engines.native.layer_list import UncoveredError
from edgefl_device.engines.onnx.engine import OnnxEngine
from edgefl_device.program import Program, Slot, Values
from edgefl_device.support.payloads import Floats

_BATCH = 7
_ATTEMPTS = 4  # rounding can tip a ReLU or a maximum the other way, in a small model not for several batches


@dataclass(frozen=True)
class _MadeUp:
    x: Floats
    y: Floats

    def __len__(self) -> int:
        return len(self.x)

    def batch(self, positions: NDArray[np.intp]) -> Floats:
        return self.x[positions]

    def targets(self, positions: NDArray[np.intp]) -> Floats:
        return self.y[positions]


def check(engine: Engine) -> None:
    reference = OnnxEngine(engine.program)
    for seed in range(_ATTEMPTS):
        expected, actual = _outcomes(reference, seed), _outcomes(engine, seed)
        # Some gradients are zero but for rounding, such as that of a bias before a norm.
        floor = 1e-2 * max(np.linalg.norm(expected[f'"{slot.name}"']) for slot in engine.program.weights)
        sizes = {name: max(float(np.linalg.norm(each)), float(floor)) for name, each in expected.items()}
        if not differing(actual, expected, sizes):
            return
    allowance = unsteadiness(expected, _outcomes(reference, seed, shaken=True), sizes)
    if wrong := differing(actual, expected, sizes, allowance):
        raise UncoveredError(f"its compiled layers differ from the program's graph in {wrong[-1]:.80}")


def _outcomes(engine: Engine, seed: int, *, shaken: bool = False) -> dict[str, Floats]:
    """What a step changes, and what evaluation gives. Every other seed suits a model that takes logarithms."""
    program, random = engine.program, np.random.default_rng(seed)

    def normal(*shape: int, positive: bool = False) -> Floats:
        values = random.standard_normal(shape, np.float32)
        return np.abs(values) + 2 if positive else values

    def tensor(slot: Slot, positive: bool) -> Floats:
        if len(slot.shape) > 1:
            return normal(slot.size, positive=positive) * np.float32((slot.shape[0] / slot.size) ** 0.5)
        if not slot.shape:  # a counter
            return np.ones(1, np.float32)
        return (random.uniform(0.5, 1, slot.size) - 0.75 * ("bias" in slot.name)).astype(np.float32)

    def vector(slots: tuple[Slot, ...], *, positive: bool = False) -> Floats:
        return np.concatenate([np.empty(0, np.float32), *(tensor(slot, positive) for slot in slots)])

    values = Values(vector(program.weights), vector(program.buffers), vector(program.constants, positive=seed % 2 == 1))
    data = _MadeUp(
        normal(_BATCH, *program.training_shape, positive=seed % 2 == 1),
        _targets(program, normal(_BATCH, program.outputs)),
    )
    data = _MadeUp(nudged(data.x), data.y) if shaken else data
    prototypes = normal(program.outputs, program.feature_width) if program.prototypes else None
    config = TrainingConfig(seed=seed, batch_size=_BATCH, learning_rate=1.0, prototype_weight=1.0)
    trained = engine.train(values, data, config, prototypes=prototypes)
    scores, features = engine.forward(values, normal(_BATCH, *program.shape, positive=seed % 2 == 1))
    outcomes = {
        f'"{slot.name}"': slot.view(trained.values.weights) - slot.view(values.weights) for slot in program.weights
    }
    outcomes |= {f'"{slot.name}"': slot.view(trained.values.buffers) for slot in program.buffers}
    return outcomes | {"the loss": np.array([trained.loss], np.float32), "the features": features, "the scores": scores}


def _targets(program: Program, numbers: Floats) -> Floats:
    if program.loss == "cross_entropy":
        return np.asarray(numbers == numbers.max(axis=1, keepdims=True), np.float32)
    numbers[0, 0] = np.nan
    return numbers
