"""The skew, in the terminal."""

import numpy as np
from rich.console import Console
from rich.text import Text

from edgefl.runs.skew.distances import LabelSkew, Skew, ValueSkew
from edgefl.runs.skew.findings import findings
from edgefl.studies.skew.advice import suggestions
from edgefl.support.plaintext import output_console, printable, text_table

_ROWS, _CHANNEL_ROWS = 50, 10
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
    if advice := suggestions(skew):
        console.print(Text("\nWhat to try", style="bold"))
    for line in advice:
        console.print(Text(f"- {line}"), soft_wrap=True)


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
        for c in (furthest if everyone else furthest[:_CHANNEL_ROWS])
    ]
