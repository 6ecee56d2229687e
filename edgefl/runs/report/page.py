"""Puts the sections together into report.html."""

from pathlib import Path

from edgefl.runs.records import DamagedRecordError
from edgefl.runs.report.alarms import alarm_history, alarm_section
from edgefl.runs.report.answers import answers
from edgefl.runs.report.data import data_section
from edgefl.runs.report.devices import device_section, measured_device_table, rejection_section
from edgefl.runs.report.drawing import chart_style
from edgefl.runs.report.each_device import attention_section
from edgefl.runs.report.header import headline_figures, introduction
from edgefl.runs.report.models import action_section, model_section
from edgefl.runs.report.outcome import outcome_section
from edgefl.runs.report.parts import Section, templates
from edgefl.runs.report.prototypes import prototype_section
from edgefl.runs.report.run import Files, Run
from edgefl.runs.report.training import training_section
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError


def privacy_section(run: Run) -> Section:
    return Section("Privacy", notes=(run.summary.get("privacy") or {}).get("statement", ()))


_SECTIONS = (
    attention_section,
    alarm_section,
    alarm_history,
    training_section,
    outcome_section,
    model_section,
    prototype_section,
    data_section,
    measured_device_table,
    device_section,
    rejection_section,
    action_section,
    privacy_section,
)


def write_report(run: Path | str) -> Path:
    """Write report.html, one page that needs no network, from the run folder alone. Returns its path."""
    records, path = Run(Files(Path(run))), Path(run, "report.html")
    if not records.rounds and not records.fleet:
        raise EdgeflError(f"{run} has no results yet. Name the --out folder of `edgefl serve` or `edgefl simulate`.")
    with chart_style():
        sections = [section(records) for section in _SECTIONS]
    top = {"answers": answers(records), "introduction": introduction(records), "figures": headline_figures(records)}
    page = templates().get_template("runs/report/page.html").render(top, name=records.name, sections=sections)
    path.write_text(page, encoding="utf-8")
    return path


def try_report(run: Path) -> None:
    """At the end of a run, whose result stands even if one of its logs has been damaged."""
    try:
        write_report(run)
    except DamagedRecordError as error:
        log.warning("There is no report: %s", error)
