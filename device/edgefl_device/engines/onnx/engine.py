"""The local training loop, and evaluation."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.engines import base
from edgefl_device.engines.base import Data, Engine, TrainingResult
from edgefl_device.engines.batches import Batches
from edgefl_device.engines.label_offset import label_offsets
from edgefl_device.engines.onnx.gradients import Gradients
from edgefl_device.engines.onnx.optimizers import Penalty, make_optimizer
from edgefl_device.engines.onnx.session import CPU, Session, find_provider, open_session, runtime_errors
from edgefl_device.engines.predictor import Predictor
from edgefl_device.program import Program, Values

# A batch runs in pieces whose activations stay in the processor's cache. Memory allowing, a piece still has enough
# samples to pay for a pass over the weights.
_CACHE_BYTES, _MOST_BYTES, _ENOUGH_SAMPLES = 10 << 20, 128 << 20, 24
_SMALL_SAMPLE = 8 << 10


class OnnxEngine(Engine):
    def __init__(
        self, program: Program, *, threads: int = 1, provider: str | None = None, memory: int | None = None
    ) -> None:
        self.program, self._memory = program, memory
        self._threads, self._provider = threads, find_provider(provider)

    @cached_property
    def training_graph(self) -> bytes:
        """The graph that `train` runs."""
        return self._graph("gradient")

    def _graph(self, name: str) -> bytes:
        graphs = self.program.graphs
        return graphs.get(f"{name}_cpu", graphs[name]) if self._provider == CPU else graphs[name]

    @cached_property
    def _training(self) -> Session:
        small = self.program.sample_bytes <= _SMALL_SAMPLE
        return open_session(self.training_graph, self._threads, self._provider, small=small, memory=self._memory)

    @cached_property
    def _forward(self) -> Session:
        return open_session(self._graph("forward"), self._threads, self._provider, memory=self._memory)

    def release(self) -> None:
        for session in ("_training", "_forward"):
            vars(self).pop(session, None)

    def piece_size(self, batch_size: int, micro_batch: int | None = None) -> int:
        if self.program.batch_statistics:
            base.check_whole(batch_size, micro_batch)
            return batch_size
        most = min(micro_batch or batch_size, self._cache_sized if self._provider == CPU else batch_size)
        pieces = -(-batch_size // most)
        return -(-batch_size // pieces)

    @property
    def _cache_sized(self) -> int:
        size = self.program.sample_bytes
        return max(self._threads * _CACHE_BYTES // size, min(_ENOUGH_SAMPLES, _MOST_BYTES // size), 1)

    def train(
        self,
        values: Values,
        data: Data,
        config: TrainingConfig,
        *,
        correction: NDArray[np.float32] | None = None,
        prototypes: NDArray[np.float32] | None = None,
        on_step: Callable[[NDArray[np.float32]], object] | None = None,
        micro_batch: int | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> TrainingResult:
        base.check_correction(values, correction)
        most = self.piece_size(config.batch_size, micro_batch)
        batches = Batches(self.program, data, config, prototypes)
        weights = np.array(values.weights, np.float32)
        current = Values(weights, np.array(values.buffers, np.float32), values.constants)
        offsets = label_offsets(self.program, data, config.label_offset) if config.label_offset else None
        gradients = Gradients(self.program, self._training, current, offsets)
        optimizer = make_optimizer(config, len(weights))
        penalty = Penalty(config, weights, correction, optimizer.gain)
        pieces = itertools.chain.from_iterable(batches.pieces(epoch, most) for epoch in range(config.epochs))
        steps, seen, first = 0, 0, True
        with np.errstate(all="ignore"):  # a run that diverges shows in its loss and weights
            for inputs, batch_size, last in pieces:
                gradients.add(inputs, optimizer.gain / batch_size, first)
                seen += len(inputs[0])
                if first := last:
                    steps += 1
                    if config.clip and (norm := gradients.norm()) > config.clip * abs(optimizer.gain):
                        gradients.gradient *= np.float32(config.clip * abs(optimizer.gain) / norm)
                    penalty.add_to(gradients.gradient, weights)
                    change = optimizer.change(gradients.gradient, steps)
                    weights += change
                    if on_step:
                        on_step(change)
                if steps and ((stop and stop()) or steps == config.max_steps):
                    break
        return TrainingResult(current, gradients.loss / max(seen, 1), steps)

    def clipped_sum(
        self, values: Values, data: Data, positions: NDArray[np.intp], config: TrainingConfig, clip: float
    ) -> NDArray[np.float32]:
        base.check_separable(self.program)
        batches, gradients = Batches(self.program, data, config, None), Gradients(self.program, self._training, values)
        total = np.zeros(self.program.weight_count)
        for index in range(len(positions)):
            gradients.add(batches.prepare(positions[index : index + 1], 0), 1.0, True)
            if math.isfinite(norm := gradients.norm()):
                total += gradients.gradient * np.float32(clip / max(norm, clip))
        return total.astype(np.float32)

    def predictor(self, values: Values) -> Predictor:
        return _Predictor(self, values)

    def forward(self, values: Values, x: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        program, inputs = self.program, self.program.inputs(values)
        base.check_samples(program.shape, x)
        scores = np.empty((len(x), program.outputs), np.float32)
        features = np.empty((len(x), program.feature_width), np.float32)
        session = self._forward
        with runtime_errors():
            for start in range(0, len(x), self._cache_sized):
                rows = slice(start, start + self._cache_sized)
                inputs["x"] = np.ascontiguousarray(x[rows], np.float32)
                scores[rows], features[rows] = session.run(["scores", "features"], inputs)
        return scores, features


@dataclass(frozen=True)
class _Predictor(Predictor):
    engine: OnnxEngine
    values: Values

    def forward(self, x: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self.engine.forward(self.values, x)
