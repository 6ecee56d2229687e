"""The alarms that devices have raised, and what makes one."""

import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

from edgefl.objectives import shown
from edgefl.runs.alarms import cause_in_words, going_on, short_time
from edgefl.runs.report import drawing
from edgefl.runs.report.parts import Button, Chart, Section
from edgefl.runs.report.run import Run
from edgefl.support.plaintext import counted, printable
from edgefl_broker.protocol.alarms import AlarmRecord

_ROWS, _LINES = 20, 12
_COLOURS = {None: drawing.ORANGE, "fault": "#b42318", "normal": drawing.GREY}


def alarm_section(run: Run, search: str = "") -> Section:
    """Those that go on come first."""
    found = [one for one in run.alarms if search.casefold() in one.device.casefold()]
    shown_ = sorted(found, key=lambda one: not going_on(one))[:_ROWS]
    rows = [
        {
            "Device": one.device,
            "Cause": cause_in_words(one),
            "Start": short_time(one.start),
            "End": "going on" if one.open else short_time(one.end),
            "Label": one.label or "",
            "Score": f"{one.score:.2g}",
            "Model": f"round {one.model}",
            "Id": one.id,
        }
        for one in shown_
    ]
    title = counted(len(found), "alarm") + f", the first {_ROWS}" * (len(found) > _ROWS)
    return Section("Alarms", rows=rows, rows_title=title, buttons=[list(_buttons(one)) for one in shown_])


def alarm_history(run: Run) -> Section:
    return Section("Alarms over time", [_timeline(run)] if run.alarms else [], list(_about_thresholds(run)))


def _buttons(alarm: AlarmRecord) -> Iterator[Button]:
    which = printable(f"the alarm on {alarm.device} from {short_time(alarm.start)}")
    if alarm.label != "normal":
        yield Button("Normal", "normal", alarm.id, f"Was {which} normal running? It will raise no more like it.")
    if alarm.label != "fault":
        yield Button("Fault", "fault", alarm.id, f"Was {which} a fault? It will never be learnt.")


def _about_thresholds(run: Run) -> Iterator[str]:
    table = run.job.get("objective", {})
    if run.summary.get("objective") != "anomaly" or "quantile" not in table:
        return
    expected = "under" if table["margin"] > 1 else "about" if table["margin"] == 1 else "over"
    yield (
        f"A device's threshold is {table['margin']:g} times the {100 * table['quantile']:g}% quantile of its errors in "
        f"normal running, so {expected} {100 * (1 - table['quantile']):.2g}% of normal windows should alarm."
    )
    if threshold := run.summary.get("threshold"):
        median = f" The median threshold is an error of {shown('loss', threshold)}." * (threshold != 1)
        yield f"A score is the error over the threshold, so above 1 is an alarm.{median}"


def _timeline(run: Run) -> Chart:
    counts, now = Counter(one.device for one in run.alarms), run.status.get("updated", time.time())
    names = [device for device, _ in counts.most_common(_LINES)]
    first = min([run.alarms[-1].raised, *(line["time"] for line in run.rounds[:1] if "time" in line)])
    last = max(now, *(one.updated for one in run.alarms))
    axes = drawing.time_axes("", first, last)
    drawing.name_rows(axes, names)
    spans: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for one in (one for one in run.alarms if one.device in names):
        length = max((now if one.open else one.updated) - one.raised, (last - first + 1) / 150)
        spans.setdefault((one.device, _COLOURS[one.label]), []).append((one.raised, length))
    for (device, colour), own in spans.items():
        thinned = np.unique(np.rint((np.array(own) - (first, 0)) / (step := (last - first + 1) / 300)), axis=0)
        axes.broken_barh((thinned * step + (first, 0)).tolist(), (names.index(device) - 0.35, 0.7), color=colour, lw=0)
    caption = f"{counted(len(run.alarms), 'alarm')} on {counted(len(counts), 'device')}"
    caption += f"; the {_LINES} with the most" * (len(counts) > _LINES) + ". Red is labelled a fault, and grey normal."
    return drawing.finish(axes, "Alarms by device", caption)
