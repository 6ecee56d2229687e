"""Normalisation that owes nothing to the devices' data."""

from dataclasses import replace

import numpy as np

from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl.support.weights import read_context
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import Samples
from edgefl_device.describe import channel_sums, mean_and_deviation

_OF_PIXELS = (128, 64)


def public_scale(job: Job, schema: Schema, test: Samples | None) -> Schema:
    """That of the starting weights, or else of the samples that the coordinator holds, or else fixed, for pictures."""
    if not job.data.normalize or (job.model.weights and read_context(job.model.weights)):
        return schema
    if test is not None:
        sums = channel_sums(schema.fitted(test, "The test set"))
        if schema.pixels:
            sums[:] = sums.mean(axis=1, keepdims=True)
        mean, deviation = mean_and_deviation(sums, len(test))
    elif schema.pixels:
        mean, deviation = (np.full_like(schema.mean, value) for value in _OF_PIXELS)
    else:
        raise EdgeflError(
            "With privacy.epsilon, devices keep their means and deviations, so the job needs another source for "
            "them. Give data.test some samples that are not private, or set data.normalize = false, or let the sums "
            'leave without noise: privacy.public = ["normalization"].'
        )
    return replace(schema, mean=mean, deviation=deviation)
