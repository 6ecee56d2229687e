"""Whom the final model serves well: its score by class or target, by device and by region."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

import numpy as np

from edgefl.objectives import higher_is_better, shown
from edgefl.runs.report.drawing import NAMED, extreme, finish, heat_map, ranked_bars
from edgefl.runs.report.metric import metric_name, worst_first
from edgefl.runs.report.parts import Chart, Section
from edgefl.runs.report.predictions import prediction_charts
from edgefl.runs.report.run import Run
from edgefl.runs.targets import by_target
from edgefl.support.plaintext import counted

_ROWS = 100
_WITHHELD = {
    "classes": "Each device's figures by class stay there. In a new run, {} = true shares them.",
    "predictions": "Single predictions stay on the devices, so none is drawn. In a new run, {} = true shares some.",
    "validation": 'Scores on the validation parts stay on the devices. {} = ["validation"] shares them.',
}


def outcome_section(run: Run) -> Section:
    charts = [*prediction_charts(run), *_confusion(run), *_by_class(run), *_by_place(run)]
    withheld = run.summary.get("withheld") or {}
    notes = [
        _WITHHELD[what].format(key)
        if what in _WITHHELD and key != "privacy.epsilon"
        else f"The {what} stay on the devices, because of {key}."
        for what, key in withheld.items()
    ]
    rows = [
        {"Name": name}
        | {_column(key): f"{value:,}" if key == "samples" else shown(key, value) for key, value in figures.items()}
        for name, figures in list((run.summary.get("by_output") or {}).items())[:_ROWS]
    ]
    each = "Each class" if run.headline == "accuracy" else "Each target"
    return Section("The final model" if run.finished else "The newest model", charts, notes, rows, each)


def _column(key: str) -> str:
    return "Trivial " * key.startswith("trivial_") + metric_name(key.removeprefix("trivial_"))


def _confusion(run: Run) -> Iterator[Chart]:
    if not (counts := np.array(run.summary.get("confusion") or ())).size:
        return
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = run.class_names(len(counts)) if len(counts) <= NAMED else counted(len(counts), "class", "classes")
    axes = heat_map(shares, names, names, "Blues", (0, 100), ("True", "Predicted", "Of the true class (%)"))
    if len(counts) <= 10:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 55 else "black"
            axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", size=7, color=colour)
    yield finish(axes, "Confusion matrix", "What the samples of each class were taken for.")


def _by_class(run: Run) -> Iterator[Chart]:
    last = next((line for line in reversed(run.rounds) if line.get("class_accuracy")), None)
    if last:
        names = run.class_names(len(last["class_accuracy"]))
        scores = {name: score for name, score in zip(names, last["class_accuracy"], strict=False) if score is not None}
        if scores:
            caption = f"After round {run.summary.get('model_round', last['round'])}."
            yield _chart(scores, "accuracy", metric_name("accuracy", last), "class", "Classes", caption)


def _by_place(run: Run) -> Iterator[Chart]:
    if not run.device_scores:
        return
    name, source = metric_name(run.headline, run.summary), run.summary.get("device_accuracy_source")
    caption = f"Measured on the {source}." * bool(source) + " It takes all targets together." * bool(
        by_target(run.summary)
    )
    yield _chart(run.device_scores, run.headline, name, "device", "Devices", caption)
    members: dict[int, list[float]] = {}
    for device, region in run.regions.items():
        if device in run.device_scores:
            members.setdefault(region, []).append(run.device_scores[device])
    if members:
        scores = {f"Region {region}": fmean(members[region]) for region in sorted(members)}
        yield _chart(scores, run.headline, name, "region", "Regions", "The mean over a region's devices.")


def _chart(scores: dict[str, float], metric: str, name: str, thing: str, things: str, caption: str) -> Chart:
    worst = extreme(scores, partial(shown, metric), things.lower(), lowest=higher_is_better(metric))
    axes = ranked_bars(worst_first(scores, metric), name, things, 1 if metric == "accuracy" else None)
    return finish(axes, f"{name} per {thing}", f"{caption} {worst}".strip())
