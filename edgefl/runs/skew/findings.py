"""The skew in words."""

import numpy as np

from edgefl.runs.skew.distances import Outlier, Skew, ValueSkew
from edgefl.support.plaintext import counted, listed, printable

MILD, STRONG = 0.4, 1.2  # mean label EMD; with ten classes, two to a device is 1.6
_OUTLIERS, _VISIBLE = 10, 0.5


def findings(skew: Skew) -> list[str]:
    """The skew in a few sentences."""
    lines = []
    if any(sizes := list(skew.samples.values())):  # differential privacy hides them
        each = f"{min(sizes):,}" + (f" to {max(sizes):,}" if max(sizes) > min(sizes) else "")
        lines.append(f"{counted(len(sizes), 'device')}, {counted(sum(sizes), 'sample')}: {each} each.")
    if skew.labels:
        emd = skew.labels.emd
        degree = "mild" if emd.mean() < MILD else "moderate" if emd.mean() < STRONG else "strong"
        lines.append(
            f"Label skew is {degree}: EMD {emd.mean():.2f} on average, {emd.min():.2f} to {emd.max():.2f} "
            "(0 is the fleet's own mix, 2 the limit)."
        )
    if skew.values:
        drift = skew.values.drift
        lines.append(
            f"Values drift from the median device's by {drift.mean():.2f} standard deviations on average, "
            f"{drift.max():.2f} at most."
        )
        lines += _standing_out(skew.values.outliers) or [_none_stands_out(skew.values)] * (not skew.notes)
    for device, notes in list(skew.notes.items())[:_OUTLIERS]:
        lines.append(f"Device {printable(device)}: {printable('; '.join(notes), 1000)}.")
    if len(skew.notes) > _OUTLIERS:
        lines.append(f"There are such findings on {listed(list(skew.notes)[_OUTLIERS:])} too.")
    return lines


def _none_stands_out(values: ValueSkew) -> str:
    if values.drift.max() < _VISIBLE:
        return "No sensor stands out."
    device, channel = np.unravel_index(values.drift.argmax(), values.drift.shape)
    furthest = f"{printable(values.channels[channel])} on {printable(values.devices[device])}"
    return f"The furthest is {furthest}, but other classes or so few samples may explain that."


def _standing_out(outliers: tuple[Outlier, ...]) -> list[str]:
    by_device: dict[str, list[Outlier]] = {}
    for outlier in outliers:
        by_device.setdefault(outlier.device, []).append(outlier)
    lines = [
        f"Device {printable(device)} stands out: {printable(worst.channel)} reads {worst.reads}, {worst.drift:.2f} away"
        + (f"; also in {listed([other.channel for other in others])}." if others else ".")
        for device, (worst, *others) in list(by_device.items())[:_OUTLIERS]
    ]
    if len(by_device) > _OUTLIERS:
        lines.append(f"Also standing out: {listed(list(by_device)[_OUTLIERS:])}.")
    return lines
