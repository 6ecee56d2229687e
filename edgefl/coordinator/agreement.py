"""Working out one shape, list of outputs and normalisation from what the devices say."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgefl.coordinator.plan import Plan
from edgefl.fleet.descriptions import Description, Introduction
from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl_device.data.names import name_key
from edgefl_device.describe import mean_and_deviation

_MOST_COLOURS = 4


def agree(plan: Plan, introductions: Sequence[Introduction]) -> Schema:
    """The job's word where it gives one, else the majority's. It does not normalise yet."""
    data = plan.job.data
    introductions = sorted(introductions, key=lambda one: (not one.columns, len(one.columns), one.device))
    held = [samples for samples in (plan.test, plan.shared) if samples is not None]

    def layout(one: Introduction) -> tuple[tuple[int, ...], frozenset[str]]:
        return one.shape, frozenset(map(name_key, one.columns))

    shapes, layouts = Counter(one.shape for one in introductions), Counter(map(layout, introductions))
    tested = {samples.shape for samples in held}
    usual = max(
        introductions,
        key=lambda one: (
            one.shape == data.shape,
            one.shape in tested,
            shapes[one.shape],
            bool(one.columns),
            layouts[layout(one)],
        ),
    )
    outputs = plan.objective.agree(holder.classes for holders in (introductions, held) for holder in holders)
    shape = data.shape or usual.shape
    pixels = all(one.pixels for one in introductions)
    deviation = np.full(shape[0], 255 if pixels else 1, dtype=np.float32)
    return Schema(shape, outputs, data.features or usual.columns, pixels, np.zeros_like(deviation), deviation)


def measured(job: Job, schema: Schema, descriptions: Sequence[Description]) -> Schema:
    """With the fleet's mean and deviation. A picture whose first axis is not its colours gets one pair for all."""
    descriptions = sorted(descriptions, key=lambda one: one.device)
    sums, counts = np.array([one.sums for one in descriptions]), np.array([one.samples for one in descriptions])
    if schema.pixels and not (len(schema.shape) == 3 and schema.shape[0] <= _MOST_COLOURS):
        sums = np.broadcast_to(sums.mean(axis=2, keepdims=True), sums.shape)
    if job.strategy.aggregate == "mean":
        scale = mean_and_deviation(sums.sum(axis=0), counts.sum())
    else:
        scale = mean_and_deviation(_median_moments(sums / counts[:, None, None]), 1)
    schema = replace(schema, measured=scale)
    return replace(schema, mean=scale[0], deviation=scale[1]) if job.data.normalize else schema


def _median_moments(moments: NDArray[np.float64]) -> NDArray[np.float64]:
    """The median device's mean and mean square, so that a job that distrusts updates distrusts these figures too."""
    means, squares = moments[:, 0], moments[:, 1]
    mean = np.median(means, axis=0)
    return np.stack([mean, mean**2 + np.median(squares - 2 * means * mean + mean**2, axis=0)])
