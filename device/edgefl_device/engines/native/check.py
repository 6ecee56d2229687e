"""Runs a freshly compiled engine beside the program's own graphs, on made-up values. The graphs are the reference.

A child process does this, and answers with nothing if they agree.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines.agreement import differing, nudged, unsteadiness
from edgefl_device.engines.base import Engine
from edgefl_device.engines.native.engine import NativeEngine
from edgefl_device.engines.native.layer_list import UncoveredError, read_layers
from edgefl_device.engines.onnx.engine import OnnxEngine
from edgefl_device.engines.onnx.session import open_model
from edgefl_device.program import Program, Slot, Values, onnx_messages
from edgefl_device.program.native_note import NATIVE, noted_program
from edgefl_device.program.onnx_bytes import metadata_of
from edgefl_device.support.payloads import Floats
from edgefl_kernels.training.cpu import Cpu
from edgefl_kernels.training.machine import Image, Machine

_BATCH, _SMALL_BATCH, _LARGE_SAMPLE = 7, 3, 1 << 18  # samples; bytes of one's activations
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


def training(data: bytes, layers: bytes, image: bytes, target: Cpu) -> bytes:
    program = Program.from_bytes(data, layers)
    _compare(NativeEngine(program, read_layers(program), target, Machine(Image.from_bytes(image))), OnnxEngine(program))
    return b""


def predicting(file: bytes, image: bytes, target: Cpu) -> bytes:
    """A model file's weights may be yet to come, so they are made up too."""
    whole, machine = onnx_messages.parsed(file), Machine(Image.from_bytes(image))
    program = noted_program(metadata_of(file)[NATIVE], whole.graph)
    engine = NativeEngine(program, read_layers(program), target, machine)
    for seed in range(2):
        made_up = _Maker(program, seed)
        arrays, x = program.inputs(values := made_up.values()), made_up.samples(program.shape)
        for tensor in (each for each in whole.graph.initializer if each.name in arrays):
            tensor.raw_data = arrays[tensor.name].tobytes()
        expected = {"scores": open_model(whole.SerializeToString(), 1).run(["scores"], {"x": x})[0]}
        size = {"scores": float(np.linalg.norm(expected["scores"]))}
        if not differing({"scores": engine.forward(values, x)[0]}, expected, size):
            return b""
    raise UncoveredError("its compiled layers differ from the model's graph")


def _compare(engine: Engine, reference: Engine) -> None:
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


class _Maker:
    """Every other seed suits a model that takes logarithms."""

    def __init__(self, program: Program, seed: int) -> None:
        self._program, self._random, self._positive = program, np.random.default_rng(seed), seed % 2 == 1
        self.count = _BATCH if program.sample_bytes < _LARGE_SAMPLE else _SMALL_BATCH

    def normal(self, *shape: int, positive: bool = False) -> Floats:
        values = self._random.standard_normal(shape, np.float32)
        return np.abs(values) + 2 if positive else values

    def samples(self, shape: tuple[int, ...]) -> Floats:
        return self.normal(self.count, *shape, positive=self._positive)

    def values(self) -> Values:
        program = self._program
        return Values(*map(self._vector, (program.weights, program.buffers, program.constants), (0, 0, self._positive)))

    def _vector(self, slots: tuple[Slot, ...], positive: int) -> Floats:
        return np.concatenate([np.empty(0, np.float32), *(self._tensor(slot, bool(positive)) for slot in slots)])

    def _tensor(self, slot: Slot, positive: bool) -> Floats:
        if slot.size > max(slot.shape, default=1):
            return self.normal(slot.size, positive=positive) * np.float32((slot.shape[0] / slot.size) ** 0.5)
        if not slot.shape:  # a counter
            return np.ones(1, np.float32)
        return (
            self._random.uniform(0.5, 1, slot.size) - 0.75 * ("bias" in slot.name or slot.name.endswith("_mean"))
        ).astype("f4")


def _outcomes(engine: Engine, seed: int, *, shaken: bool = False) -> dict[str, Floats]:
    """What a step changes, and what evaluation gives."""
    values, normal = (made_up := _Maker(program := engine.program, seed)).values(), made_up.normal
    data = _MadeUp(made_up.samples(program.training_shape), _targets(program, normal(made_up.count, program.outputs)))
    data = _MadeUp(nudged(data.x), data.y) if shaken else data
    prototypes = normal(program.outputs, program.feature_width) if program.prototypes else None
    config = TrainingConfig(seed=seed, batch_size=made_up.count, learning_rate=1.0, prototype_weight=1.0)
    trained = engine.train(values, data, config, prototypes=prototypes)
    scores, features = engine.forward(values, made_up.samples(program.shape))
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
