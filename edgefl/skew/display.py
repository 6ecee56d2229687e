"""The skew, in the terminal."""

import numpy as np
from rich.console import Console
from rich.text import Text

from edgefl.plaintext import counted, listed, output_console, printable, text_table
from edgefl.skew.advice import MILD, STRONG, suggestions
from edgefl.skew.distances import LabelSkew, Outlier, Skew, ValueSkew

_ROWS = 50
_OUTLIERS = 10
_CHANNEL_COLUMNS = 6  # past this many channels, a row gives only the furthest
_WORDS = ("Device", "Main classes", "In channel", "Channel", "On device")


def show_skew(skew: Skew, *, everyone: bool = False, console: Console | None = None) -> None:
    """Print a row for each device (in a large fleet, for the most unusual), what stands out, and what to try."""
    console = console or output_console()
    shown = list(skew.samples) if everyone else _most_unusual(skew)
    crowded = skew.values is not None and 1 < len(skew.values.channels) <= _CHANNEL_COLUMNS
    labels = _label_cells(skew.labels, shown, 0 if crowded else 2) if skew.labels else {}
    values = _value_cells(skew.values, shown) if skew.values else {}
    rows = [
        {"Device": device, "Samples": f"{skew.samples[device]:,}"} | labels.get(device, {}) | values.get(device, {})
        for device in shown
    ]
    console.print(text_table(rows, words=_WORDS))
    if len(shown) < len(skew.samples):
        console.print(Text(f"The {len(shown)} most unusual of {len(skew.samples):,}; --all lists all.", style="dim"))
    if skew.values and len(skew.values.channels) > _CHANNEL_COLUMNS:
        console.line()
        console.print(text_table(_channel_rows(skew.values, everyone), words=_WORDS))
    console.line()
    for line in findings(skew):
        console.print(Text(line), soft_wrap=True)
    console.print(Text("\nWhat to try", style="bold"))
    for line in suggestions(skew):
        console.print(Text(f"- {line}"), soft_wrap=True)


def findings(skew: Skew) -> list[str]:
    """The skew in a few sentences."""
    sizes = list(skew.samples.values())
    each = f"{min(sizes):,}" + (f" to {max(sizes):,}" if max(sizes) > min(sizes) else "")
    lines = [f"{counted(len(sizes), 'device')}, {counted(sum(sizes), 'sample')}: {each} each."]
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
        lines += _standing_out(skew.values.outliers)
    return lines


def _standing_out(outliers: tuple[Outlier, ...]) -> list[str]:
    by_device: dict[str, list[Outlier]] = {}
    for outlier in outliers:
        by_device.setdefault(outlier.device, []).append(outlier)
    lines = [
        f"Device {printable(device)} stands out: {printable(worst.channel)} reads {worst.reads}, by {worst.drift:.2f}"
        + (f"; also in {listed([other.channel for other in others])}." if others else ".")
        for device, (worst, *others) in list(by_device.items())[:_OUTLIERS]
    ]
    if len(by_device) > _OUTLIERS:
        lines.append(f"Also standing out: {listed(list(by_device)[_OUTLIERS:])}.")
    return lines or ["No sensor stands out."]


def _most_unusual(skew: Skew) -> list[str]:
    ranked = [outlier.device for outlier in skew.values.outliers] if skew.values else []
    if skew.labels:
        ranked += [skew.labels.devices[d] for d in np.argsort(-skew.labels.emd, kind="stable")]
    chosen = set(list(dict.fromkeys([*ranked, *skew.samples]))[:_ROWS])
    return [device for device in skew.samples if device in chosen]


def _label_cells(labels: LabelSkew, shown: list[str], main_classes: int) -> dict[str, dict[str, str]]:
    def cells(d: int) -> dict[str, str]:
        shares = labels.counts[d] / labels.counts[d].sum()
        main = [c for c in np.argsort(-shares, kind="stable")[:main_classes] if shares[c]]
        return {
            "Label EMD": f"{labels.emd[d]:.2f}",
            "Main classes": ", ".join(f"{printable(labels.classes[c], 14)} ({shares[c]:.0%})" for c in main),
        }

    return {labels.devices[d]: cells(d) for d in np.flatnonzero(np.isin(labels.devices, shown)).tolist()}


def _value_cells(values: ValueSkew, shown: list[str]) -> dict[str, dict[str, str]]:
    def cells(drift: list[float]) -> dict[str, str]:
        if len(drift) > _CHANNEL_COLUMNS:
            return {"Most drift": f"{max(drift):.2f}", "In channel": values.channels[drift.index(max(drift))]}
        return {f"Drift {channel}": f"{own:.2f}" for channel, own in zip(values.channels, drift, strict=True)}

    return {values.devices[d]: cells(values.drift[d].tolist()) for d in np.flatnonzero(np.isin(values.devices, shown))}


def _channel_rows(values: ValueSkew, everyone: bool) -> list[dict[str, str]]:
    furthest = np.argsort(-values.drift.max(axis=0), kind="stable")
    return [
        {
            "Channel": values.channels[c],
            "Median drift": f"{np.median(values.drift[:, c]):.2f}",
            "Most drift": f"{values.drift[:, c].max():.2f}",
            "On device": values.devices[values.drift[:, c].argmax()],
        }
        for c in (furthest if everyone else furthest[:_OUTLIERS])
    ]
