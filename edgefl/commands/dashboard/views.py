"""The dashboard's parts as HTML, by their places on the page. They are the report's sections."""

import threading
import time
from pathlib import Path
from typing import Any

from edgefl.runs.report.alarms import alarm_history, alarm_section
from edgefl.runs.report.answers import answers
from edgefl.runs.report.data import data_section
from edgefl.runs.report.drawing import chart_style
from edgefl.runs.report.each_device import attention_section, device_table
from edgefl.runs.report.header import headline_figures, introduction
from edgefl.runs.report.models import action_section, model_section
from edgefl.runs.report.outcome import outcome_section
from edgefl.runs.report.page import privacy_section
from edgefl.runs.report.parts import templates
from edgefl.runs.report.run import Files, Run
from edgefl.runs.report.training import training_section

_CHARTS = {
    "history": alarm_history,
    "training": training_section,
    "outcome": outcome_section,
    "data": data_section,
    "privacy": privacy_section,
}
_DRAWN_FROM = ("metrics.jsonl", "summary.json", "fleet.json", "alarms.jsonl", "actions.jsonl")
_REST, _OLDEST = 5, 60.0  # times as long as the last drawing took; and seconds


class Views:
    """Safe from any thread."""

    def __init__(self, run: Path) -> None:
        self._files, self._drawing = Files(run), threading.Lock()
        self._parts: Any = templates().get_template("runs/report/parts.html").module
        self._drawn: dict[str, str] = {}
        self._stamps: list[tuple[int, ...]] = []
        self._due = self._old = 0.0

    def page(self) -> str:
        return templates().get_template("commands/dashboard/page.html").render()

    def live(self, search: str) -> dict[str, str]:
        run, parts = Run(self._files), self._parts
        sections = {
            "alarms": alarm_section(run, search),
            "attention": attention_section(run),
            "devices": device_table(run, search),
            "models": model_section(run),
            "actions": action_section(run),
        }
        return {place: parts.whole(section, live=True) for place, section in sections.items()} | {
            "name": parts.text(run.name),
            "answers": parts.answer_cards(answers(run)),
            "overview": parts.overview(introduction(run), headline_figures(run)),
        }

    def charts(self) -> dict[str, str]:
        """Drawing is slow, so it takes only a small share of the time."""
        with self._drawing:
            began, stamps = time.monotonic(), [self._files.stamp(name) for name in _DRAWN_FROM]
            if began >= (self._old if stamps == self._stamps else self._due):
                run = Run(self._files)
                with chart_style():
                    self._drawn = {place: self._parts.whole(section(run)) for place, section in _CHARTS.items()}
                self._stamps, self._due = stamps, began + (1 + _REST) * (time.monotonic() - began)
                self._old = self._due + _OLDEST
            return self._drawn
