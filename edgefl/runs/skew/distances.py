"""How far each device's labels and values lie from the fleet's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

import edgefl_kernels
from edgefl.runs.records import Record
from edgefl_broker.protocol.replies import HISTOGRAM_REACH

_LEAST_DRIFT = 0.25  # standard deviations: a histogram bin
_LEAST_SPREAD = 0.5  # sound sensors differ more in their spread than in their level
_STUCK, _MOVING, _LIKE_LABELS = 0.999, 0.8, 0.4  # shares in one bin; and a label EMD that explains no standstill
_TIMES_USUAL = 4.0  # times the median device's drift
_SAMPLING_NOISE = 5.0  # over √samples; the drift of a sound sensor averages 1.3 over √samples


@dataclass(frozen=True, eq=False)
class LabelSkew:
    devices: tuple[str, ...]
    classes: tuple[str, ...]
    counts: NDArray[np.float64]  # [devices, classes]
    emd: NDArray[np.floating]  # [devices], from 0 to 2


@dataclass(frozen=True)
class Outlier:
    """A channel that reads unlike the rest of the fleet on one device, as a miscalibrated sensor does."""

    device: str
    channel: str
    drift: float
    reads: str  # "high", "low", "one value", "too widely spread" or "too narrowly spread"


@dataclass(frozen=True, eq=False)
class ValueSkew:
    devices: tuple[str, ...]
    channels: tuple[str, ...]
    drift: NDArray[np.float64]  # [devices, channels]: EMD from the median device, in the fleet's standard deviations
    outliers: tuple[Outlier, ...]  # furthest first


@dataclass(frozen=True, eq=False)
class Skew:
    """Each part covers the devices that shared what it needs, and is None if none did."""

    samples: Mapping[str, int]
    labels: LabelSkew | None
    values: ValueSkew | None
    notes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by device: what is implausible in its data

    @classmethod
    def of(cls, fleet: Record) -> Self:
        """From a record in the form of a run's fleet.json."""
        devices = fleet["devices"]
        samples = {device: known["samples"] or 0 for device, known in devices.items()}
        counts, histograms = _shared(devices, "label_counts"), _shared(devices, "histograms")
        labels = _label_skew(counts, fleet["classes"]) if counts else None
        values = _value_skew(histograms, fleet["channels"], samples, labels) if histograms else None
        return cls(samples, labels, values)


def _shared(devices: Mapping[str, Record], key: str) -> dict[str, NDArray[np.generic]]:
    arrays = {device: np.asarray(known[key]) for device, known in devices.items() if known.get(key) is not None}
    return {device: array for device, array in arrays.items() if array.any(axis=-1).all()}


def _label_skew(shared: Mapping[str, NDArray[np.generic]], classes: Sequence[str]) -> LabelSkew:
    counts = np.array(list(shared.values()), np.float64)
    return LabelSkew(tuple(shared), tuple(classes), counts, edgefl_kernels.label_emd(counts, counts.sum(axis=0)))


def _value_skew(
    shared: Mapping[str, NDArray[np.generic]],
    channels: Sequence[str],
    samples: Mapping[str, int],
    labels: LabelSkew | None,
) -> ValueSkew:
    devices = tuple(shared)
    shares = np.stack(list(shared.values()), axis=1, dtype=np.float64)  # [channels, devices, bins]
    shares /= shares.sum(axis=2, keepdims=True)
    # The median of the cumulative shares: a faulty sensor would drag the pooled values toward itself.
    usual = [np.diff(np.median(channel.cumsum(axis=1), axis=0), prepend=0) for channel in shares]
    bin_width = 2 * HISTOGRAM_REACH / shares.shape[2]
    drift = bin_width * np.column_stack(list(map(edgefl_kernels.histogram_emd, shares, usual)))
    label_emd = dict(zip(labels.devices, labels.emd.tolist(), strict=True)) if labels else {}
    limit = _ordinary_drift(drift, [samples[d] for d in devices], [label_emd.get(d, 0.0) for d in devices])
    fullest, comparable = shares.max(axis=2).T, np.array([label_emd.get(d, 0.0) < _LIKE_LABELS for d in devices])
    stuck = (fullest > _STUCK) & (np.median(fullest, axis=0) < _MOVING) & comparable[:, None] & (drift > _LEAST_DRIFT)
    outliers = []
    for d, c in np.argwhere(stuck | (drift > limit)):
        reads = "one value" if stuck[d, c] else _reads(shares[c, d], usual[c], drift[d, c] / bin_width)
        if "spread" not in reads or drift[d, c] > _LEAST_SPREAD:
            outliers.append(Outlier(devices[d], channels[c], float(drift[d, c]), reads))
    return ValueSkew(devices, tuple(channels), drift, tuple(sorted(outliers, key=lambda outlier: -outlier.drift)))


def _ordinary_drift(drift: NDArray[np.float64], samples: list[int], label_emd: list[float]) -> NDArray[np.float64]:
    """The most drift, for each device and channel, that needs no fault to explain it."""
    by_channel = np.maximum(_LEAST_DRIFT, _TIMES_USUAL * np.median(drift, axis=0))
    by_chance = _SAMPLING_NOISE / np.sqrt(np.maximum(samples, 1))
    # Other classes give other values, but only as far as the rest of the fleet shows that they do.
    by_labels = np.minimum(label_emd, _TIMES_USUAL * np.median(drift.max(axis=1)))
    limit: NDArray[np.float64] = np.maximum.outer(np.maximum(by_chance, by_labels), by_channel)
    return limit


def _reads(shares: NDArray[np.float64], usual: NDArray[np.float64], distance: float) -> str:
    bins = np.arange(len(usual))
    shift = (shares - usual) @ bins
    if abs(shift) > 0.7 * distance:  # a pure offset moves the mean by the whole distance
        return "high" if shift > 0 else "low"
    wider = shares @ (bins - shares @ bins) ** 2 > usual @ (bins - usual @ bins) ** 2
    return "too widely spread" if wider else "too narrowly spread"
