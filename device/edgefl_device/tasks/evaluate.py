"""The evaluate task."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import Option, Role
from edgefl_device.engines.runtime import Runtime
from edgefl_device.objectives import metrics_of
from edgefl_device.program import Program, Values
from edgefl_device.support.payloads import Floats, section_array, to_bytes
from edgefl_device.tasks.assignment import Assignment, Done
from edgefl_device.tasks.local import Parts
from edgefl_device.tasks.own_fits import to_judge
from edgefl_device.tasks.thresholds import with_own_threshold

_LEAST_GAP, _BY_CHANCE = 0.3, 1.5  # in a class's share right; and over the root of its samples


def perform(work: Assignment) -> Done:
    fitted, key, options = work.confined(), work.data.key, work.task.options
    values, sections = to_judge(work) if Role.FIT in work.blobs else (work.values, {})
    parts = work.parts if work.scored is work.parts.scored else replace(work.parts, validation=work.scored)
    key = key if parts is work.parts else (key, len(work.scored))
    if Role.CLASS_SCORES in work.blobs:
        reply = evaluate(work.runtime, work.program, values, parts, key, options | Option.LABEL_COUNTS, work.prototypes)
        return Done(replace(reply, sections=_contradicted(reply, work)), fitted=fitted)
    reply = evaluate(work.runtime, work.program, values, parts, key, options, work.prototypes)
    return Done(replace(reply, sections={**reply.sections, **sections}), fitted=fitted)


def _contradicted(reply: Reply, work: Assignment) -> dict[Section, bytes]:
    """How many samples the model gets wrong here, in classes that it gets right elsewhere. Not which classes."""
    seen, correct = (section_array(reply, tag, None, "<u4") for tag in (Section.LABEL_COUNTS, Section.CORRECT))
    gap = work.array(Role.CLASS_SCORES, len(seen)) - correct / np.maximum(seen, 1)
    contradicted = gap >= np.maximum(_LEAST_GAP, _BY_CHANCE / np.sqrt(np.maximum(seen, 1)))
    return {Section.CONTRADICTED: to_bytes([(seen - correct)[contradicted].sum()], "<u4")}


def evaluate(
    runtime: Runtime,
    program: Program,
    values: Values,
    parts: Parts,
    key: Hashable,
    options: Option,
    prototypes: Floats | None,
) -> Reply:
    """`values` hold the device's own scaling already, and `key` names its data in the runtime's caches."""
    part = "train" if Option.ON_TRAINING_PART in options else "scored"
    samples, metrics = getattr(parts, part), metrics_of(program)
    values = values if program.frozen else with_own_threshold(runtime, program, values, *parts.for_threshold)
    outputs = runtime.outputs(program, values, samples, (key, "validation" if samples is parts.validation else part))
    sums, loss = metrics.sums(outputs, program, prototypes, values, samples, runtime.metrics)
    if part == "scored" and parts.with_faults is not None and len(normal := parts.validation):
        # The loss ranks models, and must not favour one for rebuilding a fault.
        outputs = runtime.outputs(program, values, normal, (key, "validation"))
        loss = metrics.sums(outputs, program, prototypes, values, normal, runtime.metrics)[1]
    sections = metrics.sections(
        sums, detailed=Option.LABEL_COUNTS in options, predictions=Option.PREDICTIONS in options
    )
    return Reply(samples=len(samples), loss=loss, sections=sections)
