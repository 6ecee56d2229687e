"""Puts the sections together into report.html."""

from pathlib import Path

import jinja2
from rich.filesize import decimal

from edgefl.objectives import shown
from edgefl.runs.records import DamagedRecordError
from edgefl.runs.report.data import data_section
from edgefl.runs.report.devices import attention_section, device_section, rejection_section
from edgefl.runs.report.drawing import Section, chart_style
from edgefl.runs.report.metric import metric_name, metrics_of
from edgefl.runs.report.outcome import outcome_section
from edgefl.runs.report.prototypes import prototype_section
from edgefl.runs.report.run import Run
from edgefl.runs.report.training import training_section
from edgefl.runs.result import which_model
from edgefl.support.plaintext import counted, duration, filled_columns, printable
from edgefl_broker import log

_HEADLINES = ("accuracy", "rmse", "mae", "f1", "false_alarm_rate", "miss_rate")
_SECTIONS = (
    attention_section,
    training_section,
    outcome_section,
    prototype_section,
    data_section,
    device_section,
    rejection_section,
)


def write_report(run: Path | str) -> Path:
    """Write report.html, one page that needs no network, from the run folder alone. Returns its path."""
    records = Run.read(Path(run))
    with chart_style():
        sections = [section(records) for section in _SECTIONS]
    sections.append(Section("Privacy", notes=(records.summary.get("privacy") or {}).get("statement", ())))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("edgefl.runs.report", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"printable": printable, "filled_columns": filled_columns}
    page = templates.get_template("page.html").render(
        name=records.name,
        introduction=_introduction(records),
        figures=_headline_figures(records),
        sections=[section for section in sections if section.charts or section.notes or section.rows],
    )
    path = Path(run) / "report.html"
    path.write_text(page, encoding="utf-8")
    return path


def _introduction(run: Run) -> list[str]:
    lines = [f"Strategy: {run.summary['strategy']}." if run.summary else "This run has not finished."]
    if not run.summary and run.status.get("state") in ("failed", "stopped"):
        lines.append(run.status["message"] or "")
    name = metric_name(run.headline)
    if source := run.summary.get("metrics_source") or run.summary.get("accuracy_source"):
        coverage, devices = run.summary.get("coverage") or {}, run.summary.get("measured_on")
        whose = f" of {devices:,} of {counted(devices + len(coverage['absent']), 'device')}" if devices else ""
        size = f" ({counted(coverage['samples'], 'sample')})" if coverage else ""
        lines.append(f"{name} is measured on the {source}{whose}{size}.")
    lines += [*which_model(run.summary), *run.summary.get("caveats", ())]
    if run.rounds and not any(map(metrics_of, run.rounds)) and not run.summary.get("withheld"):
        lines.append(f"{name} was not measured: that needs data.test or data.validation.")
    if any(line.get("accuracy_kind") == "personal" for line in run.rounds):
        lines.append(
            "Personal accuracy is that of each device's own model on data like its own, "
            "and cannot be compared with the accuracy of one global model."
        )
    return lines


def _headline_figures(run: Run) -> dict[str, str]:
    def total(key: str) -> int:
        return run.summary.get(key) or sum(line.get(key) or 0 for line in run.rounds)

    figures = {}
    latest = next((line for line in [run.summary, *reversed(run.rounds)] if metrics_of(line)), {})
    metrics = metrics_of(latest)
    for metric in [name for name in _HEADLINES if name in metrics] or ["alarm_rate"] * ("alarm_rate" in metrics):
        figures[metric_name(metric, latest)] = shown(metric, metrics[metric])
    if "trivial_rmse" in metrics:
        figures["Trivial RMSE"] = shown("rmse", metrics["trivial_rmse"])
    if (warm_up := run.details.get("warm_up_accuracy")) is not None:
        figures["Warm-up alone"] = f"{warm_up:.1%}"
    if run.device_scores:
        figures["Worst device"] = shown(run.headline, next(iter(run.device_scores.values())))
    figures["Rounds"] = f"{run.rounds[-1]['round'] if run.rounds else 0:,}"
    if devices := run.fleet.get("devices") or run.log.ids:
        measured = run.summary.get("measured_on") or len(devices)
        figures["Devices"] = f"{len(devices):,}" if measured == len(devices) else f"{measured:,} of {len(devices):,}"
    figures |= {"Sent up": decimal(total("bytes_up")), "Sent down": decimal(total("bytes_down"))}
    if total("bytes_resent"):
        figures["Sent again"] = decimal(total("bytes_resent"))
    return figures | {"Time": duration(total("seconds"))}


def try_report(run: Path) -> None:
    """At the end of a run, whose result stands even if one of its logs has been damaged."""
    try:
        write_report(run)
    except DamagedRecordError as error:
        log.warning("There is no report: %s", error)
