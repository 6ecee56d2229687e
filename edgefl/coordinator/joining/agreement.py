"""Working out one shape, list of outputs and normalisation from what the devices say."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgefl.coordinator.joining.offsets import with_offsets
from edgefl.coordinator.plan import Plan
from edgefl.fleet.descriptions import Describe, Description, Introduction
from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import is_number
from edgefl_device.data.names import listed, name_key
from edgefl_device.objectives.statistics import mean_and_deviation

_MOST_COLOURS = 4
_MOST_FRACTIONS = 20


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
    named = [holder.classes for holders in (introductions, held) for holder in holders]
    if plan.objective.labelled and not data.classes:
        _refuse_numbers({name for names in named for name in names})
    outputs = plan.objective.agree(named)
    shape = data.shape or usual.shape
    pixels = all(one.pixels for one in introductions)
    deviation = np.full(shape[0], 255 if pixels else 1, dtype=np.float32)
    schema = Schema(shape, outputs, data.features or usual.columns, pixels, np.zeros_like(deviation), deviation)
    return with_offsets(plan, schema, introductions)


def _refuse_numbers(classes: set[str]) -> None:
    fractions = sorted(name for name in classes if is_number(name) and not name.lstrip("+-").isdecimal())
    if len(fractions) > _MOST_FRACTIONS and 2 * len(fractions) > len(classes):
        raise EdgeflError(
            f"The labels are {len(classes):,} different numbers, such as {listed(fractions[:3])}. This looks like "
            'regression: set objective.kind = "regression". If they are classes, list them in data.classes.'
        )


def first_description(job: Job, schema: Schema) -> Describe:
    """What the founders are asked, for `with_targets` and `measured`."""
    scales = not job.privacy.withholds("normalization")
    return Describe(
        schema,
        sums=scales and bool(job.data.normalize or job.fleet.share_histograms),
        label_counts=job.objective.balance,
        target_sums=scales and job.objective.traits.has_targets,
    )


def with_targets(job: Job, schema: Schema, descriptions: Sequence[Description]) -> Schema:
    """With the scale of the targets, or the size of each class, where the founders gave them."""
    descriptions = sorted(descriptions, key=lambda one: one.device)
    if counts := [one.label_counts for one in descriptions if one.label_counts is not None]:
        schema = replace(schema, class_counts=np.sum(counts, axis=0))
    sums = np.array([one.target_sums for one in descriptions if one.target_sums is not None])
    if not len(sums):
        return schema
    if job.strategy.aggregate == "mean":
        scale = mean_and_deviation(sums[:, 1:].sum(axis=0), np.maximum(sums[:, 0].sum(axis=0), 1))
    else:
        scale = mean_and_deviation(_median_moments(sums[:, 1:] / np.maximum(sums[:, :1], 1)), 1)
    return replace(schema, target_scale=scale)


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
