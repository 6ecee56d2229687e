"""Normalisation that owes nothing to the devices' data."""

from dataclasses import replace

import numpy as np

from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl.support.weights import read_context
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import Samples
from edgefl_device.objectives.statistics import channel_sums, mean_and_deviation, target_sums

_OF_PIXELS = (128, 64)


def public_scale(job: Job, schema: Schema, test: Samples | None) -> Schema:
    """That of the starting weights, or else of the samples that the coordinator holds, or else fixed, for pictures."""
    has_targets = job.objective.traits.has_targets
    if not (job.data.normalize or has_targets) or (job.model.weights and read_context(job.model.weights)):
        return schema
    if test is not None:
        return _scaled_as(job, schema, schema.fitted(test, "The test set"), has_targets)
    if schema.pixels and not has_targets:
        mean, deviation = (np.full_like(schema.mean, value) for value in _OF_PIXELS)
        return replace(schema, mean=mean, deviation=deviation)
    raise EdgeflError(
        "With privacy.epsilon, devices keep their means and deviations, so the job needs another source for them. "
        f"Give data.test some samples that are not private, {'' if has_targets else 'or set data.normalize = false, '}"
        'or let the sums leave without noise: privacy.public = ["normalization"].'
    )


def _scaled_as(job: Job, schema: Schema, samples: Samples, has_targets: bool) -> Schema:
    if has_targets:
        sums = target_sums(samples)
        schema = replace(schema, target_scale=mean_and_deviation(sums[1:], np.maximum(sums[0], 1)))
    if not job.data.normalize:
        return schema
    sums = channel_sums(samples)
    if schema.pixels:
        sums[:] = sums.mean(axis=1, keepdims=True)
    mean, deviation = mean_and_deviation(sums, len(samples))
    return replace(schema, mean=mean, deviation=deviation)
