"""How the score and loss moved, round by round."""

import math
from collections.abc import Sequence
from itertools import accumulate, groupby

from matplotlib.axes import Axes

from edgefl.runs.records import Record
from edgefl.runs.report import drawing
from edgefl.runs.report.drawing import BLUE, GREY, ORANGE
from edgefl.runs.report.metric import metric_name, metrics_of
from edgefl.runs.report.parts import Chart, Section
from edgefl.runs.report.run import Run
from edgefl.runs.targets import by_target
from edgefl.support.plaintext import printable


def training_section(run: Run) -> Section:
    totals = accumulate(line["bytes_up"] + line["bytes_down"] for line in run.rounds)
    rounds = [line | {"bytes": total} for line, total in zip(run.rounds, totals, strict=True)]
    charts = []
    metric = run.headline
    for name in dict.fromkeys(metric_name(metric, line) for line in rounds):  # personal and global never share a chart
        scored = [line for line in rounds if metric_name(metric, line) == name and metric in metrics_of(line)]
        if scored and len(rounds) > 1:  # the top of the page has the score of a single round
            second = _against_time if run.job.get("rounds") == "forever" and "time" in scored[0] else _against_bytes
            charts += [_against_rounds(scored, name, run), second(scored, name, run)]
    if trained := [line for line in rounds if line["loss"] is not None and math.isfinite(line["loss"])]:
        charts.append(_loss(trained))
    return Section("Training", charts)


def _against_rounds(rounds: Sequence[Record], name: str, run: Run) -> Chart:
    numbers = [line["round"] for line in rounds]
    axes = drawing.round_axes(name, numbers)
    _plot_score(axes, numbers, rounds, run)
    return drawing.finish(
        axes, f"{name} against rounds", "It takes all targets together." * bool(by_target(run.summary))
    )


def _against_time(rounds: Sequence[Record], name: str, run: Run) -> Chart:
    times = [line["time"] for line in rounds]
    axes = drawing.time_axes(name, min(times), max(times))
    _plot_score(axes, times, rounds, run)
    return drawing.finish(axes, f"{name} over time")


def _against_bytes(rounds: Sequence[Record], name: str, run: Run) -> Chart:
    unit, size = drawing.byte_unit(rounds[-1]["bytes"])
    axes = drawing.new_axes(f"Sent up and down by the whole fleet ({unit})", name)
    axes.grid(axis="y")
    _plot_score(axes, [line["bytes"] / size for line in rounds], rounds, run)
    axes.set_xlim(0, 1.05 * rounds[-1]["bytes"] / size or 1)
    return drawing.finish(axes, f"{name} against bytes")


def _plot_score(axes: Axes, x: Sequence[float], rounds: Sequence[Record], run: Run) -> None:
    metric = run.headline
    scores = [metrics_of(line)[metric] for line in rounds]
    axes.plot(x, scores, color=BLUE, marker=drawing.marker_for(len(rounds)), label="Fleet")
    if (trivial := metrics_of(rounds[-1]).get(f"trivial_{metric}")) is not None:
        axes.axhline(
            trivial, color=GREY, ls="--", lw=1, label="Always an alarm" if metric == "f1" else "Trivial predictor"
        )
    worst = [
        (at, line["worst_accuracy"])
        for at, line in zip(x, rounds, strict=True)
        if line.get("worst_accuracy") is not None
    ]
    if worst:
        axes.plot(
            *zip(*worst, strict=True), color=ORANGE, marker=drawing.marker_for(len(worst)), lw=1, label="Worst device"
        )
    if (warm_up := run.details.get("warm_up_accuracy")) is not None:
        axes.axhline(warm_up, color=GREY, ls="--", lw=1, label="Warm-up model alone")
    if len(axes.lines) > 1:
        drawing.legend_above(axes)
    axes.set_ylim((-0.02, 1.02) if metric in ("accuracy", "f1") else (0, 1.1 * max(*scores, trivial or 0) or 1))
    if metric == "accuracy":
        drawing.percent_ticks(axes.yaxis)
    _mark_phases(axes, x, rounds)


def _loss(rounds: Sequence[Record]) -> Chart:
    numbers = [line["round"] for line in rounds]
    axes = drawing.round_axes("Loss", numbers)
    axes.plot(numbers, [line["loss"] for line in rounds], color=BLUE, marker=drawing.marker_for(len(rounds)))
    axes.set_ylim(0, 1.1 * max(line["loss"] for line in rounds) or 1)
    _mark_phases(axes, numbers, rounds)
    return drawing.finish(axes, "Training loss", "On the devices' own data, while they train.")


def _mark_phases(axes: Axes, x: Sequence[float], rounds: Sequence[Record]) -> None:
    """A line where the strategy moves on, such as from FedConcat's encoders to its head."""
    phases = groupby(zip(x, rounds, strict=True), key=lambda pair: pair[1].get("phase") or "")
    for phase, start in [(phase, next(members)[0]) for phase, members in phases][1:]:
        axes.axvline(start, color=GREY, ls=":", lw=1)
        axes.text(start, 1, printable(phase, 24), transform=axes.get_xaxis_transform(), ha="center", size=8)
