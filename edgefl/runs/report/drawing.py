"""What every chart has in common: its size, its style, and safe text."""

import io
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from edgefl.runs.report.parts import Chart
from edgefl.support.plaintext import listed, moment, printable

BLUE, ORANGE, GREY = "#2463a8", "#d9641e", "#6b7280"
NAMED = 24  # the most names that fit along an axis

_WIDTH, _HEIGHT = 350.0, 240.0  # points; a phone shows the chart at about this size
_NAME_SIZE, _LEGEND = 8, 16.0
_STYLE = {
    "svg.fonttype": "none",  # the browser sets the text, so any script shows and names can be searched for
    "svg.hashsalt": "edgefl",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "legend.fontsize": 8,
}


@contextmanager
def chart_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # matplotlib only measures the text
        yield


def new_axes(x: str = "", y: str = "", *, left: float = 50, bottom: float = 36, right: float = 12) -> Axes:
    """Axes with margins in points. A layout engine would draw each chart twice."""
    height = _HEIGHT + max(0, bottom - 36)
    figure = Figure(figsize=(_WIDTH / 72, height / 72))
    axes = figure.add_axes((left / _WIDTH, bottom / height, 1 - (left + right) / _WIDTH, 1 - (bottom + 10) / height))
    axes.set(xlabel=x, ylabel=y)
    return axes


def finish(axes: Axes, title: str, caption: str = "") -> Chart:
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = text.getvalue()
    return Chart(title, caption, svg[svg.index("<svg") :])


def legend_above(axes: Axes) -> None:
    """In a strip of its own, where it can cover no line."""
    box = axes.get_position()
    axes.set_position((box.x0, box.y0, box.width, box.height - _LEGEND / _HEIGHT))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1.04), ncols=3, borderpad=0, borderaxespad=0, columnspacing=1)


def extreme(values: Mapping[str, float], write: Callable[[float], str], things: str, *, lowest: bool) -> str:
    """Who is lowest, or highest. Values that are written alike are a tie."""
    edge = write((min if lowest else max)(values.values()))
    names = [name for name, value in values.items() if write(value) == edge]
    if len(names) == len(values) > 1:
        return f"All {things} are at {edge}."
    return f"{'Lowest' if lowest else 'Highest'}: {listed(names, 3)}, at {edge}."


def round_axes(y: str, rounds: Sequence[int], *, legend_lines: int = 0) -> Axes:
    axes = new_axes("Round", y, bottom=36 + 13 * legend_lines)
    margin = max(0.5, 0.03 * (max(rounds) - min(rounds)))
    axes.set_xlim(min(rounds) - margin, max(rounds) + margin)
    whole_ticks(axes.xaxis)
    axes.grid(axis="y")
    return axes


def time_axes(y: str, first: float, last: float) -> Axes:
    """For Unix times, shown in this machine's time zone."""
    axes = new_axes(f"From {moment(first)}", y)
    layout = "%H:%M:%S" if last - first < 1800 else "%H:%M" if last - first < 2 * 86400 else "%d %b"
    axes.set_xticks(
        ticks := np.linspace(first, last, 5)[1:-1], [time.strftime(layout, time.localtime(at)) for at in ticks]
    )
    axes.set_xlim(first - 0.02 * (last - first) - 0.5, last + 0.02 * (last - first) + 0.5)
    axes.grid(axis="y")
    return axes


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    box, left = axes.get_position(), _room(short := _short(names)) / _WIDTH
    axes.set_position((left, box.y0, box.x1 - left, box.height))
    _write_rows(axes, short)
    axes.set_ylim(max(len(names), 4) - 0.4, -0.6)


def whole_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def percent_ticks(axis: Axis) -> None:
    axis.set_major_formatter(PercentFormatter(1, decimals=0))


def marker_for(points: int) -> str:
    return "." if points <= 60 else ""


def byte_unit(largest: float) -> tuple[str, float]:
    power = min(4, int(math.log10(max(largest, 1)) // 3))
    return ("bytes", "kB", "MB", "GB", "TB")[power], 1000.0**power


def ranked_bars(values: Mapping[str, float], quantity: str, things: str, limit: float | None = None) -> Axes:
    """A named bar for each value or, where there are too many to name, a histogram. A limit of 1 means shares."""
    shares, limit = limit == 1, limit or 1.05 * max(values.values()) or 1.0
    if len(values) > NAMED:
        axes = new_axes(quantity, things, left=56)
        counts, edges = np.histogram(np.clip(list(values.values()), 0, limit), bins=40, range=(0, limit))
        axes.stairs(counts, edges, fill=True, color=BLUE)
        whole_ticks(axes.yaxis)
        axes.grid(axis="y")
    else:
        axes = new_axes(quantity, right=18)
        axes.barh(range(len(values)), list(values.values()), color=BLUE, height=0.7)
        name_rows(axes, list(values))
        axes.grid(axis="x")
    axes.set_xlim(0, limit)
    if shares:
        percent_ticks(axes.xaxis)
    return axes


def heat_map(
    values: ArrayLike,
    rows: Sequence[str] | str,
    columns: Sequence[str] | str,
    colours: str,
    span: tuple[float, float],
    titles: tuple[str, str, str],
) -> Axes:
    """Rows and columns are each named one by one, or all in a word. `titles` are theirs, then the colour bar's."""
    row_names, column_names = (() if isinstance(names, str) else _short(names) for names in (rows, columns))
    upright = _room(column_names) * len(column_names) > 220
    axes = new_axes(
        columns if isinstance(columns, str) else titles[1],
        rows if isinstance(rows, str) else titles[0],
        left=_room(row_names) + 14 if row_names else 22,
        bottom=_room(column_names) + 16 if upright else 36,
        right=62,
    )
    image = axes.imshow(values, cmap=colours, vmin=span[0], vmax=span[1], aspect="auto", interpolation="none")
    _write_rows(axes, row_names)
    axes.set_xticks(range(len(column_names)), column_names, size=_NAME_SIZE, rotation=90 * upright)
    axes.spines[:].set_visible(True)
    axes.figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.04, 1)), ticks=MaxNLocator(4), label=titles[2])
    return axes


def _write_rows(axes: Axes, names: Sequence[str]) -> None:
    """As plain text, which is drawn much faster than ticks are."""
    axes.set_yticks([])
    axes.yaxis.labelpad += _room(names) - 8 if names else 0
    for row, name in enumerate(names):
        axes.text(-0.015, row, name, transform=axes.get_yaxis_transform(), ha="right", va="center", size=_NAME_SIZE)


def _short(names: Sequence[str]) -> list[str]:
    """Names cut in the middle, since those of a fleet tend to differ at the end."""
    return [name if len(name) <= 20 else f"{name[:9]}…{name[-10:]}" for name in map(printable, names)]


def _room(names: Sequence[str]) -> float:
    """The margin that tick labels need, in points."""
    font = FontProperties(size=_NAME_SIZE)
    widths = (text_to_path.get_text_width_height_descent(name, font, ismath=False)[0] for name in names)
    return 12 + min(max(widths, default=0), 150)
