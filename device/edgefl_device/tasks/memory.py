"""What a task will hold in memory, and how a device with a limit makes it fit (docs/reference/profiling.md)."""

import math
from dataclasses import dataclass
from functools import cached_property

from edgefl_broker.errors import TellableError
from edgefl_broker.protocol.tasks import CodecId, Kind, Option, Role, Selector, Task
from edgefl_broker.protocol.training import Optimizer
from edgefl_device.codecs import codec_with
from edgefl_device.data import Samples
from edgefl_device.engines import Engine, OnnxEngine
from edgefl_device.engines.batches import sample_inputs
from edgefl_device.engines.native.engine import NativeEngine
from edgefl_device.engines.native.footprint import Footprint
from edgefl_device.program import Program
from edgefl_device.tasks.selection import held_bytes, window_steps

# Measured on x86-64 Linux. `python -m benchmarks.device` checks that they still hold.
NUMBA = 115_000_000
_NUMBA_COMPILING = 200_000_000  # the first time, before its cache is filled
_SESSIONS = 18_000_000  # ONNX Runtime's code, once a graph has run, and the buffers of the link and the batches
_CIPHERS = 8_000_000
_ARENA = 1.4  # what ONNX Runtime's allocator takes for each byte of activations
_REARRANGED, _PLAIN = 9, 3  # copies of a convolution's kernel that the graphs for a CPU make, and the plain ones
_FROZEN_SQUARES = 30
_MARGIN = 0.03


def data_bytes(samples: Samples) -> int:
    """The values, and for each sample its label and its places in the parts and the shuffle."""
    return samples.values.nbytes + 48 * len(samples)


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"


@dataclass(frozen=True)
class Needs:
    """What a task holds on a device that has `samples` in all, and trains on `trained` of them."""

    task: Task
    program: Program
    samples: int
    trained: int
    engine: Engine | None = None  # by default, ONNX Runtime

    @property
    def batch(self) -> int:
        return min(self.task.config.batch_size, self.trained)

    @property
    def steps(self) -> int:
        config = self.task.config
        steps = config.epochs * -(-self.trained // config.batch_size)
        return min(steps, config.max_steps or steps)

    @property
    def whole_batches(self) -> bool:
        return self._trains and self.program.batch_statistics

    @property
    def window(self) -> int:
        """The window that the job allows, or 0 where steps are not kept."""
        if self.task.selector not in (Selector.HERDING, Selector.RANDOM):
            return 0
        return window_steps(self.program.weight_count, self.steps, self.task.herding_kib * 1024)

    def weights(self, at_once: int) -> int:
        """The model as it came and as it trains, the device's state, and the update on its way out."""
        task, program = self.task, self.program
        personal, controlled = Option.PERSONAL in task.options, Role.CONTROL in task.blobs
        copies = 1.0 + 2 * personal
        if self._trains:
            codec = codec_with(CodecId.FLOAT32 if Role.MASKING in task.blobs else task.codec)
            state = (personal or not codec.lossless) + controlled
            sent = 0 if personal else codec.most_bytes(program.weight_count) / self._vector * (1 + controlled)
            training = 2 + state + 2 * controlled
            finishing = 1 + controlled + max(2 * state + 1 + sent, 4 * state + sent, 3 * sent)
            copies = max(training, finishing - self._optimiser_copies(at_once))
        return self._native.fixed + int(copies * self._vector) + 4 * program.constant_count + 3 * len(program.data)

    def optimiser(self, at_once: int) -> int:
        return self._optimiser_copies(at_once) * self._vector

    def activations(self, at_once: int) -> int:
        program = self.program
        kernels = sum(slot.size for slot in (*program.weights, *program.constants) if len(slot.shape) > 2)
        scatter = 32 * program.feature_width**2 if Option.FEATURE_SCATTER in self.task.options else 0
        if program.frozen:  # the sums as they grow, travel and are stored; or a device's own fits
            return _FROZEN_SQUARES * program.feature_width**2 + 64 * program.weight_count + at_once * self.sample
        copies = 0 if self._native.sample else _REARRANGED if "gradient_cpu" in program.graphs else _PLAIN
        return 4 * copies * kernels + scatter + at_once * self.sample

    def herding(self, window: int) -> int:
        return held_bytes(self.task.selector, self.program.weight_count, window)

    @property
    def sample(self) -> int:
        """The activations of one more sample, and its inputs as they are prepared."""
        inputs = sum(math.prod(shape) for shape in sample_inputs(self.program).values())
        return (self._native.sample or int(_ARENA * self.program.sample_bytes)) + 8 * inputs

    @property
    def shared(self) -> int:
        """The coordinator's samples, as a blob and as arrays."""
        blob = self.task.blobs.get(Role.SHARED_SAMPLES)
        return 2 * blob.length if blob else 0

    @property
    def features(self) -> int:
        if self.program.cached_features:
            return 4 * self.samples * self.program.feature_width
        return 4 * self.trained * self.engine.encoded_width if isinstance(self.engine, NativeEngine) else 0

    @cached_property
    def _native(self) -> Footprint:
        return self.engine.footprint if isinstance(self.engine, NativeEngine) else Footprint()

    @property
    def _trains(self) -> bool:
        return self.task.kind is Kind.TRAIN

    @property
    def _vector(self) -> int:
        return 4 * (self.program.weight_count + self.program.buffer_count)

    def _optimiser_copies(self, at_once: int) -> int:
        if not self._trains:
            return 0
        config = self.task.config
        piece = self.batch if self.whole_batches else OnnxEngine(self.program).piece_size(self.batch, at_once)
        gradients = 1 + (piece < self.batch)
        moments = 2 if config.optimizer is Optimizer.ADAM else bool(config.momentum)
        penalties = bool(config.weight_decay or config.proximal) + bool(
            config.proximal or Role.CONTROL in self.task.blobs
        )
        return gradients + moments + penalties


@dataclass(frozen=True)
class MemoryPlan:
    """How to do a task."""

    at_once: int | None = None  # the most samples to put through a graph at a time
    window: int = 0  # the steps to choose among at a time
    numba: bool = True  # herding may load it
    feature_bytes: int | None = None  # room for a frozen encoder's features

    def micro_batch(self, needs: Needs) -> int | None:
        return None if needs.whole_batches else self.at_once

    def adaptations(self, needs: Needs) -> list[str]:
        """What a device does otherwise than it would without a limit."""
        changes = {
            f"takes samples at most {self.at_once} at a time": (self.at_once or needs.batch) < needs.batch,
            f"chooses among {self.window} steps at a time": self.window < needs.window,
            "herds without Numba": needs.task.selector is Selector.HERDING and not self.numba,
            "computes features again for each step": self.feature_bytes == 0 and needs.features > 0,
        }
        return [change for change, made in changes.items() if made]


@dataclass(frozen=True)
class Budget:
    """A limit on the process's resident memory, of which it holds `idle` and `data` between tasks."""

    limit: int
    idle: int
    data: int

    def plan(self, needs: Needs) -> MemoryPlan:
        """Room goes first to the window, which changes the result, and then to what only changes the speed."""
        wanted, window = needs.window, min(needs.window, 2)
        least = self._leanest(needs)
        if (spare := self._spare(needs, least, window)) < 0:
            raise TellableError(self._shortfall(needs, least, window))
        if wanted:
            room = needs.herding(window) + spare
            window = min(wanted, window_steps(needs.program.weight_count, needs.steps, room))
        numba = self._spare(needs, needs.batch, window) >= _NUMBA_COMPILING + needs.features
        loaded = _NUMBA_COMPILING if numba and needs.task.selector is Selector.HERDING else 0
        features = needs.features if needs.features <= self._spare(needs, least, window) - loaded else 0
        return MemoryPlan(self._at_once(needs, window, loaded + features), window, numba, features)

    def largest_batch(self, needs: Needs) -> int:
        """The most samples that fit at once, beside the least of everything else."""
        return max(0, self._at_once(needs, min(needs.window, 2), 0))

    def total(self, needs: Needs, at_once: int, window: int) -> int:
        """The limit that the task needs."""
        return math.ceil(sum(self._parts(needs, at_once, window).values()) / (1 - _MARGIN))

    def least(self, needs: Needs) -> int:
        """The lowest limit at which the task is taken."""
        return self.total(needs, self._leanest(needs), min(needs.window, 2))

    def _leanest(self, needs: Needs) -> int:
        """Pieces of a batch take one more gradient, which can outweigh the activations that they save."""
        sizes = [needs.batch] if needs.whole_batches else [needs.batch, 1]
        return max(sizes, key=lambda size: self._spare(needs, size, min(needs.window, 2)))

    def _at_once(self, needs: Needs, window: int, reserved: int) -> int:
        start = needs.batch if self._spare(needs, needs.batch, window) >= reserved else 1
        return start + (self._spare(needs, start, window) - reserved) // needs.sample

    def _spare(self, needs: Needs, at_once: int, window: int) -> int:
        return int(self.limit * (1 - _MARGIN)) - sum(self._parts(needs, at_once, window).values())

    def _parts(self, needs: Needs, at_once: int, window: int) -> dict[str, int]:
        return {
            "runtime": self.idle + _SESSIONS + _CIPHERS * (Role.MASKING in needs.task.blobs),
            "weights": needs.weights(at_once),
            "activations": needs.activations(at_once),
            "optimiser": needs.optimiser(at_once),
            "herding": needs.herding(window),
            "data": self.data + needs.shared,
        }

    def _shortfall(self, needs: Needs, least: int, window: int) -> str:
        parts = self._parts(needs, least, window)
        figures = ", ".join(f"{name} {megabytes(size)}" for name, size in parts.items() if size)
        total = megabytes(self.least(needs))
        return f"it needs {total} of memory ({figures}) and may use {megabytes(self.limit)}. {self.cure(needs)}"

    def cure(self, needs: Needs) -> str:
        cure = "Raise --memory, or use a smaller model or less data"
        if needs.program.frozen:
            cure = f"Raise --memory, or set model.args = {{ features = {needs.program.feature_width // 2} }}"
        if needs.whole_batches and (largest := self.largest_batch(needs)) > 1:
            cure = (
                f"BatchNorm needs each batch of {needs.batch} whole, and {largest} samples fit. "
                "Lower training.batch_size to that, use GroupNorm, or raise --memory"
            )
        return cure
