"""Agreeing on the offsets that come off readings too large for float32."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgefl.coordinator.plan import Plan
from edgefl.fleet.descriptions import Introduction
from edgefl.fleet.schema import Schema
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import Samples
from edgefl_device.data.names import name_key, quoted
from edgefl_device.data.offsets import needed_offsets, offsets_in, with_offset
from edgefl_device.data.targets import channel_names


def with_offsets(plan: Plan, schema: Schema, introductions: Sequence[Introduction]) -> Schema:
    """A column gets the median offset, if half the devices need one. Private jobs go by the coordinator's test set."""
    traits, channels = plan.job.objective.traits, channel_names(schema.columns, schema.shape[0])
    names = (*channels, *schema.classes * traits.has_answers)
    offers = np.array([_offers(one, one.offsets, names) for one in introductions])
    if plan.job.privacy.epsilon is not None or np.isnan(offers).any():
        offers = _public(plan, names, offers)
    agreed = [with_offset(name, _agreed(plan, name, own)) for name, own in zip(names, offers.T, strict=True)]
    if not offsets_in(agreed).any():
        return schema
    columns, classes = tuple(agreed[: len(channels)]), tuple(agreed[len(channels) :]) or schema.classes
    if traits.looks_ahead:
        offsets = dict(zip(map(name_key, columns), offsets_in(columns).tolist(), strict=True))
        steps = (name.rpartition("+") for name in classes)
        classes = tuple(f"{with_offset(name, offsets.get(name_key(name), 0))}+{step}" for name, _, step in steps)
    return replace(schema, columns=columns if offsets_in(columns).any() else schema.columns, classes=classes)


def _offers(holder: Introduction | Samples, offsets: Sequence[float], names: Sequence[str]) -> list[float]:
    own = *channel_names(holder.columns, holder.shape[0]), *holder.classes
    by_name = dict(zip(map(name_key, own), offsets, strict=False))
    return [by_name.get(name_key(name), 0.0) for name in names]


def _public(plan: Plan, names: Sequence[str], offers: NDArray[np.float64]) -> NDArray[np.float64]:
    """A device that masks its sums says only that it needs an offset, which would be as good as a reading."""
    if plan.test is not None:
        return np.array([_offers(plan.test, needed_offsets(plan.test).tolist(), names)])
    for name, own, given in zip(names, offers.T, offsets_in(names), strict=True):
        if 2 * np.isnan(own).sum() >= len(own) and not given:
            raise EdgeflError(
                f"{quoted(name)} is too large beside its changes for float32, and in a private job no device says how "
                "large. Give data.test some samples that are not private, or add a usual value to its name in "
                f"data.features or data.target, as in {quoted(with_offset(name, 1_500_000))}."
            )
    return np.nan_to_num(offers)


def _agreed(plan: Plan, name: str, offers: NDArray[np.float64]) -> float:
    if 2 * len(needed := np.sort(offers[offers != 0])) < len(offers):
        return 0.0
    offset = float(needed[len(needed) // 2])
    if plan.job.data.normalize == "device" and np.abs(needed - offset).max() > abs(offset) / 16:
        log.warning("%s is large, and far apart between devices, so float32 loses its changes on some.", quoted(name))
    return offset
