"""The local training loop and evaluation, many steps to a call."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.protocol.training import Optimizer, TrainingConfig
from edgefl_device.engines import base
from edgefl_device.engines.augment import mask_seeds, sample_keys
from edgefl_device.engines.base import Data, Encoded, Engine, TrainingResult
from edgefl_device.engines.batches import Batches
from edgefl_device.engines.label_offset import label_offsets
from edgefl_device.engines.native.footprint import Footprint, footprint_of
from edgefl_device.engines.native.forward import Forward, NativePredictor
from edgefl_device.engines.native.layer_list import LayerList
from edgefl_device.engines.native.objectives import NativeObjective
from edgefl_device.engines.native.plan import Schedule, plan_forward, plan_training
from edgefl_device.engines.native.workspace import Workspace, zeros
from edgefl_device.program import Program, Values
from edgefl_device.support.payloads import Floats
from edgefl_device.support.shuffle import shuffled
from edgefl_kernels.training import frame
from edgefl_kernels.training.cpu import Cpu
from edgefl_kernels.training.machine import Machine

# A call takes the samples that fit these, so that they stay in the cache and a deadline is noticed in time.
_CALL_BYTES, _CALL_WORK = 900_000, 1 << 27
# Another thread must have this many multiplications in each batch: a fixed number, and some for each weight.
_THREAD_WORK, _THREAD_WORK_PER_WEIGHT = 200_000, 16


class NativeEngine(Engine):
    def __init__(self, program: Program, layers: LayerList, target: Cpu, machine: Machine, *, threads: int = 1) -> None:
        self.program, self.target = program, target
        self._layers, self._machine, self._threads = layers, machine, threads
        self._space: Workspace | None = None

    @cached_property
    def _schedules(self) -> tuple[Schedule | None, Schedule]:
        return plan_training(self.program, self._layers, self.target)

    @property
    def training(self) -> Schedule:
        return self._schedules[1]

    @property
    def encoded_width(self) -> int:
        return self.training.x_size if self._schedules[0] else 0

    @cached_property
    def _evaluation(self) -> Schedule:
        return plan_forward(self.program, self._layers, self.target)

    @cached_property
    def _forward(self) -> Forward:
        return Forward(self.program, self._evaluation, self._machine, self._threads)

    @cached_property
    def footprint(self) -> Footprint:
        forwards = [plan for plan in (self._evaluation, self._schedules[0]) if plan]
        return footprint_of(self.program, self.training, forwards, self._threads)

    def release(self) -> None:
        self._space = None
        vars(self).pop("_forward", None)

    def encoder(self, values: Values) -> Callable[[Floats], Floats]:
        """From raw samples to what the frozen layers make of them."""
        assert self._schedules[0]
        (frozen := Forward(self.program, self._schedules[0], self._machine, self._threads)).load(values)
        return lambda x: frozen(x)[:, : self.encoded_width].copy()

    def piece_size(self, batch_size: int, micro_batch: int | None = None) -> int:
        if self.program.batch_statistics:
            base.check_whole(batch_size, micro_batch)
            return batch_size
        threads, piece = self._split(self.training, batch_size, micro_batch)
        return min(batch_size, threads * piece)

    def train(
        self,
        values: Values,
        data: Data,
        config: TrainingConfig,
        *,
        correction: Floats | None = None,
        prototypes: Floats | None = None,
        on_step: Callable[[Floats], object] | None = None,
        micro_batch: int | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> TrainingResult:
        base.check_correction(values, correction)
        batches, encode = Batches(self.program, data, config, prototypes), self._encoder_for(data, values)
        objective = NativeObjective(self.program, self._layers, values)
        size = min(config.batch_size, len(data))
        threads, piece = self._split(self.training, size, micro_batch)
        if whole := self.program.batch_statistics:
            base.check_whole(config.batch_size, micro_batch)
        space = self._workspace(threads, 0 if whole else piece, size * whole)
        offsets = label_offsets(self.program, data, config.label_offset) if config.label_offset else None
        space.load(values, scaled=self._takes_samples, offsets=offsets)
        _start_optimizer(space, values, config, correction)

        most = max(self._call_size(batches), size if whole else threads * piece)
        steps, seen, before = 0, 0, values.weights
        for epoch, positions, total, ends in _calls(len(data), config, most, singly=on_step is not None):
            space.frames[:, frame.BATCH_SIZE], space.frames[:, frame.TOTAL] = size * ends, total
            space.run("train", *self._rows(batches, encode, objective, config, positions, epoch))
            steps, seen = steps + ends * -(-len(positions) // size), seen + len(positions)
            if ends and on_step:
                after = space.unpacked(frame.WEIGHTS)
                on_step(after - before)
                before = after
            if steps and stop and stop():
                break
        trained = Values(space.unpacked(frame.WEIGHTS), space.unpacked(frame.BUFFERS), values.constants)
        return TrainingResult(trained, float(space.rates[:, frame.LOSS].sum()) / max(seen, 1), steps)

    def clipped_sum(
        self, values: Values, data: Data, positions: NDArray[np.intp], config: TrainingConfig, clip: float
    ) -> Floats:
        base.check_separable(self.program)
        batches, encode = Batches(self.program, data, config, None), self._encoder_for(data, values)
        objective = NativeObjective(self.program, self._layers, values)
        space, most = self._workspace(self._threads, 1), self._call_size(batches) * self._threads
        space.load(values, scaled=self._takes_samples)
        space.clear_gradients()
        totals, total = zeros(space.gradients.size).reshape(self._threads, -1), np.zeros(self.program.weight_count)
        space.point(frame.FIRST_MOMENT, totals)
        space.rates[:, frame.CLIP] = clip
        for start in range(0, len(positions), most):
            space.run(
                "clipped_sum", *self._rows(batches, encode, objective, config, positions[start : start + most], 0)
            )
            total += space.unpacked(frame.WEIGHTS, totals.sum(axis=0))
            totals.fill(0)
        return total.astype(np.float32)

    def forward(self, values: Values, x: Floats) -> tuple[Floats, Floats]:
        return self.predictor(values).forward(x)

    def predictor(self, values: Values) -> NativePredictor:
        return NativePredictor(self._forward, NativeObjective(self.program, self._layers, values), values)

    @property
    def _takes_samples(self) -> bool:
        return not (self.program.cached_features or self.encoded_width)

    def _encoder_for(self, data: Data, values: Values) -> Callable[[Floats], Floats] | None:
        if isinstance(data, Encoded) and data.width != self.encoded_width:
            raise ValueError("the samples were encoded for another model")
        return self.encoder(values) if self.encoded_width and not isinstance(data, Encoded) else None

    def _split(self, plan: Schedule, batch: int, micro_batch: int | None) -> tuple[int, int]:
        """The threads that a batch is worth, and the samples that each takes at once."""
        worth = batch * plan.work // (_THREAD_WORK + _THREAD_WORK_PER_WEIGHT * self.program.weight_count)
        threads = max(1, min(self._threads, batch, micro_batch or batch, worth))
        return threads, max(1, min(plan.piece, -(-batch // threads), (micro_batch or 2 * batch) // threads))

    def _call_size(self, batches: Batches) -> int:
        plan = self.training
        size = math.prod(batches.shape) * (1 if batches.pixels else 4) + 4 * plan.extra_size
        return max(1, min(_CALL_BYTES // size, _CALL_WORK // max(plan.work, 1)))

    def _workspace(self, threads: int, piece: int, whole: int = 0) -> Workspace:
        if self._space is None or self._space.form != (threads, piece, whole):
            self._space = None
            self._space = Workspace(self.program, self.training, self._machine, threads, piece, whole)
        return self._space

    def _rows(
        self,
        batches: Batches,
        encode: Callable[[Floats], Floats] | None,
        objective: NativeObjective,
        config: TrainingConfig,
        positions: NDArray[np.intp],
        epoch: int,
    ) -> tuple[Floats, Floats]:
        plan, (x, targets, *pulls) = self.training, batches.prepare(positions, epoch, bare=True)
        x, extras = encode(x) if encode else x.reshape(len(x), -1), np.zeros((len(x), plan.extra_size), np.float32)
        with np.errstate(all="ignore"):
            extras[:, plan.outputs] = objective.targets(x, targets)
        if pulls:
            extras[:, plan.features], extras[:, plan.pull, None] = pulls
        if masks := len(self.program.masks):
            extras[:, plan.pull + 1 :].view(np.uint32)[...] = mask_seeds(
                sample_keys(config.seed, epoch, positions), masks
            )
        return x, extras


def _start_optimizer(space: Workspace, values: Values, config: TrainingConfig, correction: Floats | None) -> None:
    """Weight decay, the proximal pull and the correction add up to slope · weights + offset."""
    adam, offset = config.optimizer == Optimizer.ADAM, None
    if config.proximal or correction is not None:
        offset = space.packed((0 if correction is None else correction) - np.float32(config.proximal) * values.weights)
    space.point(frame.OFFSET, offset)
    space.moment(frame.FIRST_MOMENT, wanted=adam or bool(config.momentum))
    space.moment(frame.SECOND_MOMENT, wanted=adam)
    space.clear_gradients()
    rates = space.rates.T
    rates[frame.LOSS], rates[frame.FIRST_DECAY], rates[frame.SECOND_DECAY] = 0, 1, 1
    rates[frame.RATE], rates[frame.MOMENTUM], rates[frame.CLIP] = config.learning_rate, config.momentum, config.clip
    rates[frame.SLOPE] = config.weight_decay + config.proximal


def _calls(
    count: int, config: TrainingConfig, most: int, *, singly: bool
) -> Iterator[tuple[int, NDArray[np.intp], int, bool]]:
    """Each call's epoch and samples: whole batches, or part of one, with its size and whether it ends here."""
    size, left = config.batch_size, config.max_steps or config.epochs * count
    for epoch in range(config.epochs):
        if not left:
            return
        order = shuffled(count, config.seed, epoch)[: left * size]
        left -= -(-len(order) // size)
        stride = size if singly else max(1, most // size) * size
        for start in range(0, len(order), stride):
            some = order[start : start + stride]
            if len(some) <= most:
                yield epoch, some, 0, True
            else:
                parts = np.array_split(some, -(-len(some) // most))
                yield from ((epoch, part, len(some), part is parts[-1]) for part in parts)
