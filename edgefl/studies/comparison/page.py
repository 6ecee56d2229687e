"""comparison.html: the winner, the table, and each row's score by round."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from edgefl.runs.records import read_lines
from edgefl.runs.report import drawing
from edgefl.runs.report.metric import metric_name, metrics_of
from edgefl.runs.report.parts import Answer, Chart, Section, templates
from edgefl.studies.comparison.table import Comparison
from edgefl.support.plaintext import filled_columns, printable

Curve = dict[int, list[float]]  # by round, each seed's score


def write_page(comparison: Comparison, name: str, runs: Mapping[str, Sequence[Path]]) -> None:
    """`runs` are each row's folders."""
    (winner, lead, clear), cells = comparison._verdict(), comparison._cells()
    verdict = Answer("Which is best?", winner if clear else "No clear winner", "good" if clear else "doubt", [lead])
    with drawing.chart_style():
        charts = list(_charts(comparison, runs))
    sections = [
        Section("Results", rows=cells, rows_title="The best first, then the controls"),
        Section("By round", charts),
        Section("How to read it", notes=[printable(note, 1200) for note in comparison._notes(filled_columns(cells))]),
    ]
    page = templates().get_template("runs/report/page.html")
    text = page.render(name=name, answers=[verdict] * bool(winner), introduction=(), figures={}, sections=sections)
    (comparison.folder / "comparison.html").write_text(text, encoding="utf-8")


def _charts(comparison: Comparison, runs: Mapping[str, Sequence[Path]]) -> Iterator[Chart]:
    """Personal and global scores never share one."""
    metric, rows = comparison._metric, [row for row in comparison._ranked() if not row.failure]
    curves: dict[str, dict[int, Curve]] = {}
    for index, row in enumerate(rows):
        for line in (line for run in runs[row.name][: len(row.scores)] for line in read_lines(run / "metrics.jsonl")):
            if (score := metrics_of(line).get(metric)) is not None:
                own = curves.setdefault(metric_name(metric, line), {}).setdefault(index, {})
                own.setdefault(line["round"], []).append(score)
    for title, each in curves.items():
        rounds = [round_ for curve in each.values() for round_ in curve]
        axes = drawing.round_axes(title, rounds, legend_lines=len(each))
        for index, curve in each.items():
            at, colour = sorted(curve), f"C{index % 10}"
            style, label = "--" if rows[index].control else "-", printable(rows[index].name, 60)
            means = [statistics.mean(curve[round_]) for round_ in at]
            axes.plot(at, means, style, color=colour, marker="o" if len(at) == 1 else "", label=label)
            least, most = ([edge(curve[round_]) for round_ in at] for edge in (min, max))
            axes.fill_between(at, least, most, color=colour, alpha=0.15, lw=0)
        if metric == "accuracy":
            drawing.percent_ticks(axes.yaxis)
        axes.figure.legend(loc="lower left")
        yield drawing.finish(
            axes,
            f"{title} against rounds",
            "The mean over seeds, in a band from the least to the greatest. Controls are dashed.",
        )
