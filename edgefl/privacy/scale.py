"""Normalisation under differential privacy: it owes nothing to the devices' data, or comes from noisy histograms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgefl.fleet.dispatch import Dispatcher
from edgefl.fleet.noisy import OF_CHANNELS, PASSES, NoisyRequest, NoisyTotal
from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl.support.weights import read_context
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import Samples
from edgefl_device.objectives.statistics import channel_sums, mean_and_deviation, target_sums
from edgefl_device.support.payloads import Floats, to_floats

_OF_PIXELS = (128, 64)
_POWERS, _BINS = 4.0 ** np.arange(-12, 21), 16
_SURE, _LIKELY = 4.0, 2.5  # deviations of the noise, above which a bin holds samples: among all, and in a known range
_CLEAR = 2.5  # times that


def private_scale(job: Job, schema: Schema, test: Samples | None, tasks: Dispatcher, devices: Sequence[str]) -> Schema:
    """That of the starting weights, or what `ridge` can afford to measure, or the test set's, or that of pictures."""
    has_targets = job.objective.traits.has_targets
    if not (job.data.normalize or has_targets) or (job.model.weights and read_context(job.model.weights)):
        return schema
    if job.measures_scale and (scale := _measured(schema, has_targets, tasks, devices)) is not None:
        of_channels, of_targets = np.split(scale, [_rows(schema)], axis=1)
        of_channels = to_floats(np.broadcast_to(of_channels, (2, schema.shape[0])).copy())
        schema = replace(schema, target_scale=of_targets if has_targets else None)
        return replace(schema, mean=of_channels[0], deviation=of_channels[1]) if job.data.normalize else schema
    if test is not None:
        return _scaled_as(job, schema, schema.fitted(test, "The test set"), has_targets)
    if schema.pixels and not has_targets:
        mean, deviation = (np.full_like(schema.mean, value) for value in _OF_PIXELS)
        return replace(schema, mean=mean, deviation=deviation)
    why = f"{'have too few samples to give' if job.solves else 'keep'} their means and deviations"
    raise EdgeflError(
        f"With privacy.epsilon, devices {why}, so the job needs another source for them. "
        f"Give data.test some samples that are not private, {'' if has_targets else 'or set data.normalize = false, '}"
        'or let the sums leave without noise: privacy.public = ["normalization"].'
    )


def _rows(schema: Schema) -> int:
    """Of histograms. All the bytes of a picture share one."""
    return 1 if schema.pixels else schema.shape[0]


def _measured(schema: Schema, has_targets: bool, tasks: Dispatcher, devices: Sequence[str]) -> Floats | None:
    """Means and deviations, from histograms that close in on each channel (Karwa and Vadhan, 2018)."""
    rows = _rows(schema) + schema.outputs * has_targets

    def histograms(number: int, edges: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
        """The bins that stand out of the noise, and for each row whether those hold most of its samples."""
        request = NoisyRequest(f"channels {number}", OF_CHANNELS, schema, bins=to_floats(edges), targets=has_targets)
        total: NoisyTotal = tasks.aside(dict.fromkeys(devices, request))[0][0]
        counts = total.vector.reshape(rows, -1) / (least * total.deviation)
        return np.where(counts > 1, counts, 0), counts.max(axis=1) > _CLEAR

    edges = np.concatenate([-_POWERS[::-1], _POWERS])
    counts, clear = histograms(0, np.tile(edges, (rows, 1)), _SURE)
    if not (found := counts[:, 1:-1] > 0).any(axis=1).all():
        return None
    low, high = edges[found.argmax(axis=1)], edges[len(edges) - 1 - found[:, ::-1].argmax(axis=1)]
    size = np.maximum(-low, high)  # values that fill several such bins mostly lie around zero
    low, high = np.where(clear, low, -size), np.where(clear, high, size)
    mean, deviation = (low + high) / 2, (high - low) / 4
    for number in range(1, PASSES):
        width = (high - low) / _BINS
        centres = low[:, None] + width[:, None] * (np.arange(_BINS + 2) - 0.5)
        counts, clear = histograms(number, np.linspace(low, high, _BINS + 1, axis=1), _LIKELY)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
        mean = np.where(clear, (shares * centres).sum(axis=1), mean)
        spread = np.sqrt((shares * np.square(centres - mean[:, None])).sum(axis=1) + width**2 / 6)
        deviation = np.where(clear, spread, deviation)
        low, high = mean - 3.5 * deviation, mean + 3.5 * deviation
    constant = deviation < np.maximum(1e-5 * np.abs(mean), _POWERS[0])
    return to_floats([mean, np.where(constant, np.maximum(np.abs(mean), 1), deviation)])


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
