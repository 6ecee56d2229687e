"""Normalisation that owes nothing to the devices' data."""

from dataclasses import replace

import numpy as np

from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import Samples
from edgefl_device.describe import channel_sums, mean_and_deviation

_OF_PIXELS = (128, 64)


def public_scale(job: Job, schema: Schema, test: Samples | None) -> Schema:
    """Fixed for pictures, and otherwise that of the samples which the coordinator holds."""
    if not job.data.normalize:
        return schema
    if schema.pixels:
        mean, deviation = (np.full_like(schema.mean, value) for value in _OF_PIXELS)
    elif test is not None:
        mean, deviation = mean_and_deviation(channel_sums(schema.fitted(test, "The test set")), len(test))
    else:
        raise EdgeflError(
            "With privacy.epsilon, devices keep their means and deviations, so the job needs another source for "
            "them. Give data.test some samples that are not private, or set data.normalize = false, or let the sums "
            'leave without noise: privacy.public = ["normalization"].'
        )
    return replace(schema, mean=mean, deviation=deviation)
