"""Saying whether an alarm was a fault."""

from dataclasses import replace

from edgefl.runs.actions.base import Action, Directives
from edgefl_broker.protocol.alarms import Verdict


class LabelAlarm(Action, frozen=True, tag="label"):
    alarm: str
    verdict: Verdict

    def apply(self, state: Directives) -> Directives:
        return replace(state, labels={**state.labels, self.alarm: self.verdict})

    def in_words(self) -> str:
        return f"Labelled the alarm {self.alarm} {self.verdict}"
