"""Puts the sections together into report.html."""

from pathlib import Path

import jinja2
from rich.filesize import decimal

from edgefl.runs.report.data import data_section
from edgefl.runs.report.devices import device_section, rejection_section
from edgefl.runs.report.drawing import chart_style
from edgefl.runs.report.outcome import outcome_section
from edgefl.runs.report.prototypes import prototype_section
from edgefl.runs.report.run import Run, accuracy_name
from edgefl.runs.report.training import training_section
from edgefl.support.plaintext import duration, filled_columns, printable

_SECTIONS = (training_section, outcome_section, prototype_section, data_section, device_section, rejection_section)


def write_report(run: Path | str) -> Path:
    """Write report.html, one page that needs no network, from the run folder alone. Returns its path."""
    records = Run.read(Path(run))
    with chart_style():
        sections = [section(records) for section in _SECTIONS]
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
    if source := run.summary.get("accuracy_source"):
        lines.append(f"Accuracy is measured on the {source}.")
    if run.rounds and all(line["accuracy"] is None for line in run.rounds):
        lines.append("Accuracy was not measured: that needs data.test or data.validation.")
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
    latest = next((line for line in [run.summary, *reversed(run.rounds)] if line.get("accuracy") is not None), None)
    if latest:
        figures[accuracy_name(latest)] = f"{latest['accuracy']:.1%}"
    if (warm_up := run.details.get("warm_up_accuracy")) is not None:
        figures["Warm-up alone"] = f"{warm_up:.1%}"
    if run.device_accuracy:
        figures["Worst device"] = f"{min(run.device_accuracy.values()):.1%}"
    figures["Rounds"] = f"{len(run.rounds):,}"
    if devices := run.fleet.get("devices") or run.log.ids:
        figures["Devices"] = f"{len(devices):,}"
    figures |= {"Sent up": decimal(total("bytes_up")), "Sent down": decimal(total("bytes_down"))}
    if total("bytes_resent"):
        figures["Sent again"] = decimal(total("bytes_resent"))
    return figures | {"Time": duration(total("seconds"))}
