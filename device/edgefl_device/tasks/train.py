"""The train task: local steps, and the update and state that they leave."""

import itertools
from dataclasses import replace

import numpy as np

from edgefl_broker.errors import DivergedError, TellableError
from edgefl_broker.protocol.notes import Code, Note, pack_notes
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Option, Role, Selector
from edgefl_device.codecs import codec_with
from edgefl_device.engines import Data, TrainingResult
from edgefl_device.storage.state import State
from edgefl_device.support.payloads import Floats, to_bytes
from edgefl_device.tasks.assignment import Assignment, Done
from edgefl_device.tasks.class_statistics import statistics
from edgefl_device.tasks.selection import selection

_FURTHEST = 0.2  # that a selection of steps may lie from the plain update, in its lengths


def perform(work: Assignment) -> Done:
    task, state, fitted, sections = work.task, work.state, work.confined(), _note(work)
    trained, selected = _take_steps(work)
    if (
        Option.PERSONAL not in task.options
        and min(trained.steps * work.needs.batch, len(work.parts.train)) < work.floor
    ):
        raise TellableError(
            f"its update would be of fewer than {work.floor} samples. It needs more data, or a larger batch_size"
        )
    end = trained.values
    if not (np.isfinite(end.weights).all() and np.isfinite(end.buffers).all()):
        raise DivergedError("training diverged: the weights are no longer finite. Lower training.learning_rate")
    if Option.CLASS_MEANS in task.options:
        sections |= statistics(work, end)
    if Option.PERSONAL in task.options:
        state = replace(state, personal=np.concatenate([end.weights, end.buffers]))

    # From here on vectors are overwritten once they have served, since each is as large as the model.
    moved = np.subtract(end.weights, work.values.weights, out=end.weights)
    if Role.CONTROL in work.blobs:
        sections[Section.CONTROL_CHANGE], control = _control_change(work, moved, trained.steps)
        state = replace(state, control=control)
    remarks = Remark.CUT_SHORT if trained.steps < work.needs.steps else Remark(0)
    if selected is not None and _strays(selected, moved):
        selected, remarks = None, remarks | Remark.PLAIN_UPDATE
    if Option.PERSONAL not in task.options:
        sections[Section.UPDATE], residual = _update(work, moved if selected is None else selected)
        sections[Section.BUFFERS] = to_bytes(end.buffers)
        state = replace(state, lineage=task.lineage, residual=residual)
    reply = Reply(
        remarks=remarks,
        codec=task.codec,
        samples=work.needs.trained,
        steps=trained.steps,
        loss=trained.loss,
        sections=sections,
    )
    return Done(reply, state, fitted=fitted)


def effective_steps(steps: int, momentum: float) -> float:
    """How far that many SGD steps go along a constant gradient, in learning rates (Wang et al., 2020)."""
    return (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)


def _take_steps(work: Assignment) -> tuple[TrainingResult, Floats | None]:
    """The trained values and, where the task selects among the steps, the update that they make."""
    task, program, plan, steps = work.task, work.program, work.plan, itertools.count(1)
    data: Data = work.training_samples
    if program.cached_features:
        data = work.runtime.features(program, work.values, work.parts.train, (work.data.key, "train"))
    elif not (task.config.crop or task.config.flip):
        shared = task.blobs.get(Role.SHARED_SAMPLES)
        data = work.runtime.encoded(program, work.values, data, (work.data.key, "encoded", shared and shared.digest))
    chosen = None
    if task.selector is not Selector.ALL:
        chosen = selection(
            task.selector,
            size=program.weight_count,
            steps=work.needs.steps,
            keep=task.keep,
            window=plan.window,
            seed=task.config.seed,
            numba=plan.numba,
        )
    trained = work.runtime.engine(program).train(
        work.values,
        data,
        task.config,
        correction=_control(work) - _own_control(work) if Role.CONTROL in work.blobs else None,
        prototypes=work.prototypes,
        on_step=chosen.add if chosen else None,
        micro_batch=plan.micro_batch(work.needs),
        stop=lambda: next(steps) * work.needs.batch >= work.floor and bool(work.stop and work.stop()),
    )
    if work.budget:
        work.runtime.close_sessions()
    with np.errstate(all="ignore"):
        return trained, chosen.update() if chosen else None


def _strays(selected: Floats, plain: Floats) -> bool:
    """Whether the chosen steps no longer stand for all. At high rates steps cancel, and any half of them is far off."""

    def dot(first: Floats, second: Floats) -> float:
        return float(np.einsum("i,i", first, second, dtype=np.float64))

    return not dot(selected, selected) - 2 * dot(selected, plain) <= (_FURTHEST**2 - 1) * dot(plain, plain)


def _update(work: Assignment, change: Floats) -> tuple[bytes, Floats]:
    """The change with what quantization dropped before, and what it drops now."""
    state = work.state
    if state.lineage == work.task.lineage and state.residual.size == change.size:
        change += state.residual
    codec = codec_with(work.task.codec)
    packed, sent = codec.encode(change)
    return packed, State().residual if codec.lossless else np.subtract(change, sent, out=change)


def _control_change(work: Assignment, moved: Floats, steps: int) -> tuple[bytes, Floats]:
    """It moves c_i by what was sent rather than what was meant, so that the fleet's control stays our mean."""
    config = work.task.config
    change = moved / np.float32(-config.learning_rate * effective_steps(steps, config.momentum))
    change -= _control(work)
    packed, sent = codec_with(work.task.codec).encode(change)
    return packed, np.add(_own_control(work), sent, out=change)


def _control(work: Assignment) -> Floats:
    return work.array(Role.CONTROL, work.program.weight_count)


def _own_control(work: Assignment) -> Floats:
    own = work.state.control
    return own if own.size == work.program.weight_count else np.zeros(1, dtype=np.float32)


def _note(work: Assignment) -> dict[Section, bytes]:
    notes = work.parts.notes()
    if work.plan.window < work.needs.window:
        words = f"chose among {work.plan.window} steps at a time, to stay within its --memory"
        notes.append(Note(words, Code.LITTLE_MEMORY))
    return {Section.NOTE: pack_notes(notes)} if notes else {}
