"""What a finished run hands back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from typing_extensions import Self

from edgefl.objectives import OBJECTIVES
from edgefl.runs.gains import about_gains
from edgefl.runs.records import read_record
from edgefl.runs.targets import by_target, targets_in_words
from edgefl.support.plaintext import counted
from edgefl_device.support.traits import TRAITS


@dataclass(frozen=True, kw_only=True)
class Result:
    """The run folder, and the headline figures of its summary.json."""

    folder: Path
    accuracy: float | None  # None unless the model classifies
    accuracy_kind: str  # "global" or "personal"
    accuracy_source: str | None  # "test set" or "validation parts"
    rounds: int
    bytes_up: int
    bytes_down: int
    seconds: float
    objective: str = "classification"
    metrics: Mapping[str, float] = field(default_factory=dict, hash=False)  # by name: "f1", "rmse", ...
    measured_on: int | None = None  # how many devices' validation parts gave them; None for a test set
    _summary: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def _of(cls, folder: Path, summary: Mapping[str, Any]) -> Self:
        known = {key.name: summary[key.name] for key in fields(cls) if key.name in summary}
        return cls(folder=folder, **known, _summary=summary)

    def __str__(self) -> str:
        shared = not read_record(self.folder / "fleet.json").get("own_scaling")  # else it lacks a device's scaling
        models = [path for name in ["model.onnx"] * shared + ["models"] if (path := self.folder / name).exists()]
        lines = [
            *self._score(),
            *self._summary.get("caveats", ()),
            *which_model(self._summary),
            *(self._summary.get("privacy") or {}).get("headline", ()),
            *(self._summary["privacy"]["statement"] if "epsilon" in self._summary else ()),
            f"Moved {decimal(self.bytes_up)} up and {decimal(self.bytes_down)} down.",
            f"Model:  {models[0] if models else 'on each device, in its state folder'}",
            f"Report: {self.folder / 'report.html'}",
        ]
        return "\n".join(filter(None, lines))

    def _score(self) -> list[str]:
        objective, summary, rounds = OBJECTIVES[self.objective], self._summary, counted(self.rounds, "round")
        withheld = summary.get("withheld", {})
        metrics = dict(self.metrics) or ({} if self.accuracy is None else {"accuracy": self.accuracy})
        if not metrics:
            why = "no held-out data was scored" if summary.get("coverage", {}).get("absent") else "no data was held out"
            if key := withheld.get("validation") or withheld.get("thresholds"):
                why = f"{key} keeps the scores on the devices"
            score = "accuracy" if TRAITS[self.objective].has_classes else "the error"
            return [f"Finished {rounds}; {why}, so {score} is unknown."]
        personal = self.accuracy_kind == "personal"
        phrase = "personal " * personal + objective.phrase(metrics)
        source = summary.get("metrics_source") or self.accuracy_source
        lines = [f"{phrase[0].upper()}{phrase[1:]} on the {source} after {rounds}.", objective.sentence(metrics)]
        if targets := by_target(summary):
            lead = f"{counted(len(targets), 'target')} on the {source} after {rounds}{', personal' * personal}."
            lines = [lead, *targets_in_words(targets)]
        if self.measured_on is not None:
            coverage = summary.get("coverage", {})
            devices = counted(self.measured_on + len(coverage.get("absent", ())), "device")
            samples = counted(coverage.get("samples", 0), "sample")
            lines.append(f"Measured on {self.measured_on:,} of {devices} ({samples}).")
        return lines


def which_model(summary: Mapping[str, Any]) -> Iterator[str]:
    yield from about_gains(summary)
    if summary.get("model_round", summary.get("rounds")) != summary.get("rounds"):
        yield f"The model is that of round {summary['model_round']}, the best on the validation parts."
    if score := (summary.get("personalized") or {}).get("score"):
        yield f"After each device went on alone: {score}."
