"""A run folder, loaded for the report."""

import math
from array import array
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl.runs.records import Record, read_lines, read_record
from edgefl.runs.report.metric import metrics_of, worst_first
from edgefl.runs.skew.distances import Skew
from edgefl_broker.errors import EdgeflError

_FIGURES = ("round", "seconds", "memory", "temperature", "power", "throttled")


@dataclass(frozen=True, eq=False)
class DeviceLog:
    """devices.jsonl by column, because a large fleet writes millions of lines."""

    ids: tuple[str, ...]
    device: NDArray[np.intp]  # a line's position in `ids`
    figures: dict[str, NDArray[np.float64]]  # NaN where a device reported none
    rejections: dict[tuple[str, str], list[int]]  # (device, reason) -> rounds

    @classmethod
    def read(cls, path: Path) -> Self:
        ids: dict[str, int] = {}
        device, figures = array("q"), array("d")
        rejections: dict[tuple[str, str], list[int]] = {}
        for line in read_lines(path):
            device.append(ids.setdefault(line["device"], len(ids)))
            figures.extend([math.nan if figure is None else figure for figure in map(line.get, _FIGURES)])
            if line.get("rejected"):
                rejections.setdefault((line["device"], line["rejected"]), []).append(line["round"])
        columns = np.array(figures).reshape(-1, len(_FIGURES)).T
        columns[np.isinf(columns)] = np.nan
        return cls(tuple(ids), np.array(device, np.intp), dict(zip(_FIGURES, columns, strict=True)), rejections)

    def by_round(self, figure: str) -> dict[int, NDArray[np.float64]]:
        """The values that devices reported in each round."""
        known = ~np.isnan(self.figures[figure])
        rounds, values = self.figures["round"][known], self.figures[figure][known]
        order = np.argsort(rounds, kind="stable")
        numbers, starts = np.unique(rounds[order], return_index=True)
        return dict(zip(map(int, numbers), np.split(values[order], starts)[1:], strict=True))

    def peaks(self, figure: str) -> dict[str, float]:
        """The greatest value of each device that reported any."""
        peaks = np.full(len(self.ids), np.nan)
        np.fmax.at(peaks, self.device, self.figures[figure])
        return {device: peak for device, peak in zip(self.ids, peaks.tolist(), strict=True) if not math.isnan(peak)}

    def rejected_by_round(self) -> Counter[int]:
        return Counter(number for rounds in self.rejections.values() for number in rounds)


@dataclass(frozen=True, eq=False)
class Run:
    """What the run has recorded so far: a missing file is an empty record."""

    name: str
    rounds: list[Record]
    summary: Record
    fleet: Record
    status: Record
    skew: Skew | None
    log: DeviceLog
    predictions: Record

    @classmethod
    def read(cls, folder: Path) -> Self:
        rounds = list(read_lines(folder / "metrics.jsonl"))
        summary, fleet, status = (read_record(folder / f"{name}.json") for name in ("summary", "fleet", "status"))
        if not rounds and not fleet:
            raise EdgeflError(
                f"{folder} has no results yet. Name the --out folder of `edgefl serve` or `edgefl simulate`."
            )
        name = summary.get("name") or status.get("name") or folder.resolve().name
        if summary.get("rounds", 0) < max((line["round"] for line in rounds), default=0):
            summary = {}  # the run has been continued past it
        predictions = read_record(folder / "predictions.json") if summary else {}
        skew = Skew.of(fleet) if fleet.get("devices") else None
        return cls(name, rounds, summary, fleet, status, skew, DeviceLog.read(folder / "devices.jsonl"), predictions)

    @property
    def details(self) -> Record:
        return self.summary.get("details") or {}

    @property
    def headline(self) -> str:
        """The metric by which rounds and devices are compared."""
        known = {metric for line in (self.summary, *self.rounds[-50:]) for metric in metrics_of(line)}
        return next((metric for metric in ("accuracy", "rmse", "f1", "loss") if metric in known), "accuracy")

    @cached_property
    def device_scores(self) -> dict[str, float]:
        """By the headline metric, the worst first."""
        each, metric = self.summary.get("device_metrics") or {}, self.headline
        scores = self.summary.get("device_accuracy") or {d: own[metric] for d, own in each.items() if metric in own}
        return worst_first(scores, metric)

    @property
    def regions(self) -> dict[str, int]:
        devices = self.fleet.get("devices", {})
        return {device: known["region"] for device, known in devices.items() if known.get("region") is not None}

    def class_names(self, count: int) -> list[str]:
        return self.fleet.get("classes") or [str(number) for number in range(count)]
