"""Single predictions: numbers against the truth, and anomaly scores against their threshold."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter

from edgefl.runs.records import Record
from edgefl.runs.report.drawing import BLUE, GREY, ORANGE, finish, legend_above, new_axes
from edgefl.runs.report.parts import Chart
from edgefl.runs.report.run import Run
from edgefl.support.plaintext import printable
from edgefl_device.support.traits import TRAITS

_CHARTS = 4
_DOTS = 1500  # drawn as shapes; more become a picture


def prediction_charts(run: Run) -> Iterator[Chart]:
    if not (series := run.predictions.get("series")):
        return
    if TRAITS[run.summary.get("objective", "classification")].needs_threshold:
        worst = [name for name in run.device_scores if name in series]
        for name in list(dict.fromkeys([*worst, *series]))[:_CHARTS]:
            yield _scores_over_time(name, series[name])
        return
    true, predicted = (
        np.concatenate([np.array(own[key], float) for own in series.values()]) for key in ("true", "predicted")
    )
    outputs = run.predictions["outputs"]
    for index in np.unique(np.linspace(0, len(outputs) - 1, _CHARTS).round().astype(int)):
        if (known := np.isfinite(true[:, index] + predicted[:, index])).any():
            yield _against_true(outputs[index], true[known, index], predicted[known, index], run.predictions["source"])


def _against_true(name: str, true: np.ndarray, predicted: np.ndarray, source: str) -> Chart:
    axes = new_axes(f"True {printable(name, 40)}", "Predicted", left=56)
    axes.scatter(true, predicted, s=5, color=BLUE, alpha=0.4, linewidths=0, rasterized=len(true) > _DOTS)
    ends = [min(true.min(), predicted.min()), max(true.max(), predicted.max())]
    axes.plot(ends, ends, color=GREY, ls="--", lw=1)
    caption = f"{len(true):,} samples of the {source}. A right prediction lies on the line."
    return finish(axes, f"Predicted against true: {printable(name, 64)}", caption)


def _scores_over_time(name: str, series: Record) -> Chart:
    at = np.array(series["position"])
    labels, scores = (np.array(series[key], float)[:, 0] for key in ("true", "predicted"))
    axes = new_axes("Held-out sample, in order", "Score")
    axes.plot(at, np.maximum(scores, 1e-3), color=BLUE, lw=1, label="Score")
    axes.axhline(1, color=GREY, ls="--", lw=1, label="Threshold")
    if (labels > 0.5).any():
        band: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "color": ORANGE, "alpha": 0.2, "lw": 0}
        axes.fill_between(at, 0, 1, where=(labels > 0.5).tolist(), label="Labelled anomaly", **band)
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, 0.19), max(high, 2.1))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    legend_above(axes)
    return finish(axes, f"Anomaly scores: {printable(name, 64)}", "A score above the threshold is an alarm.")
