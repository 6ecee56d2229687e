"""Simulations that are run once, and settings chosen without a look at the test set."""

import hashlib
import json
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

import edgefl
from edgefl.job import load_job
from edgefl.runs.records import Record, read_record
from edgefl.simulation.datasets import load_source

Keys = Mapping[str, Any]
"""Job keys by their full names, such as "training.epochs". "samples" keeps only the first so many of the source."""

POOLED: Keys = {"split.kind": "iid", "split.devices": 1, "strategy.name": "fedavg", "fleet.codec": "float32"}
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Run:
    keys: Keys
    folder: Path

    @property
    def summary(self) -> Record:
        return read_record(self.folder / "summary.json")

    @property
    def test(self) -> float:
        """Global accuracy on the test set."""
        assert self.summary["accuracy_source"] == "test set"
        return float(self.summary["accuracy"])

    @property
    def validation(self) -> float:
        """Accuracy on the devices' validation parts, each scored with the model that its device ends with."""
        summary, devices = self.summary, read_record(self.folder / "fleet.json")["devices"]
        assert summary["device_accuracy_source"] == "validation parts"
        if summary["accuracy_source"] == "validation parts":
            return float(summary["accuracy"])
        scores = summary["device_accuracy"]
        return statistics.fmean(scores.values(), [devices[device]["samples"] for device in scores])

    @property
    def worst(self) -> float:
        return float(min(self.summary["device_accuracy"].values()))

    @property
    def bytes(self) -> int:
        return int(self.summary["bytes_up"] + self.summary["bytes_down"])


@dataclass(frozen=True)
class Runner:
    folder: Path
    seeds: int
    workers: int | None

    def run(self, keys: Keys) -> Run:
        """Raises EdgeflError, now and on every later call, if training diverges."""
        keys = {"seed": 0, "fleet.evaluate_every": 10_000, **keys}
        folder = self.folder / hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()[:12]
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / "study.lock"):
            if not (folder / "study.json").exists():
                print(f"Running {folder}: {keys}", file=sys.stderr, flush=True)
                failure = self._simulate(keys, folder)
                (folder / "study.json").write_text(json.dumps({"keys": keys, "failure": failure}))
        if failure := json.loads((folder / "study.json").read_text())["failure"]:
            raise edgefl.EdgeflError(failure)
        return Run(keys, folder)

    def repeated(self, keys: Keys) -> list[Run]:
        return [self.run({**keys, "seed": seed}) for seed in range(self.seeds)]

    def tuned(self, keys: Keys, choices: Iterable[Keys]) -> list[Run]:
        return self.repeated(self.best(keys, choices))

    def best(self, keys: Keys, choices: Iterable[Keys]) -> Keys:
        """The keys with whichever choice does best on the validation parts at seed 0."""
        tried = []
        for choice in choices:
            try:
                tried.append(self.run({**keys, **choice}))
            except edgefl.EdgeflError as error:
                print(f"Left out {choice}: {error}", file=sys.stderr)
        return max(tried, key=lambda run: run.validation).keys

    def _simulate(self, keys: Keys, folder: Path) -> str | None:
        overrides = [f"{key}={json.dumps(value)}" for key, value in keys.items() if key != "samples"]
        job = load_job({}, [override.replace("./", f"{_HERE}/") for override in overrides])
        data = None
        if "samples" in keys:
            source, first = load_source(job.data)[0], slice(keys["samples"])
            data = source.stored(first), source.labels[first]
        try:
            edgefl.simulate(job, out=folder, data=data, workers=self.workers, report=False)
        except edgefl.EdgeflError as error:
            if "diverged" not in str(error) and "NaN" not in str(error):
                raise
            return str(error)
        return None


def rates(*values: float) -> list[Keys]:
    return [{"training.learning_rate": value} for value in values]


def percent(shares: Iterable[float]) -> str:
    """The mean and, over several seeds, the standard deviation."""
    points = [100 * share for share in shares]
    return f"{statistics.mean(points):.1f}" + (f" ± {statistics.stdev(points):.1f}" if len(points) > 1 else "")


def megabytes(runs: Sequence[Run]) -> str:
    return f"{statistics.mean(run.bytes for run in runs) / 1e6:.1f}"
