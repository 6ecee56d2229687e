"""Running every row of a comparison on the same samples."""

import logging
import os
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import edgefl_kernels as kernels
from edgefl.job import Job, JobSource, load_job
from edgefl.runs.model import StoredModel
from edgefl.runs.records import Record
from edgefl.simulation.partition import Partition, partition
from edgefl.simulation.simulate import simulate_partition
from edgefl.simulation.splits import Split
from edgefl.strategies import Strategy
from edgefl.studies.comparison.entries import Entry, entries_for
from edgefl.studies.comparison.table import Comparison, Row, Score
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import Samples, hold_out, relabel

log = logging.getLogger("edgefl")


def compare(
    job: JobSource | Job,
    strategies: str | Sequence[str],
    *,
    out: str | os.PathLike[str],
    seeds: int = 3,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    cluster: str | None = None,
) -> Comparison:
    """Simulate each strategy, each device alone, and all data pooled, on one split. Called again, it resumes.

    A strategy is a name, followed by any keys of its own: "fedprox+mu=0.1+training.epochs=2". A run that fails
    costs only its own row, which then says why.
    """
    if seeds < 1:
        raise EdgeflError("Give --seeds a number from 1.")
    job, folder = load_job(job, overrides), Path(out).absolute()
    entries = entries_for(job, strategies)
    dealt = partition(job, _holder_of_shared_set(entries))
    kernels.accumulate_many(np.zeros(1), [np.zeros(1, np.float32)], [1])  # or loading Numba counts against one row
    rows = [Row(name=entry.label, personal=entry.strategy.personal) for entry in entries]
    for turn in range(seeds):
        for index, entry in enumerate(entries):
            if rows[index].failure:
                continue
            log.info("Run %d of %d: %s", turn * len(entries) + index + 1, seeds * len(entries), entry.label)
            seeded = replace(entry, job=load_job(entry.job, [f"seed={(job.seed + turn) % 2**32}"]))
            try:
                score = _run(seeded, dealt, folder / entry.folder_name / f"run-{turn + 1}", workers, cluster)
                rows[index] = replace(rows[index], scores=(*rows[index].scores, score))
            except EdgeflError as error:
                log.warning("%s failed: %s", entry.label, error)
                rows[index] = replace(rows[index], failure=str(error))
        if not any(row.scores for row in rows):
            raise EdgeflError(rows[0].failure)
        comparison = Comparison(folder=folder, rows=tuple(rows))
        comparison._save()
    return comparison


def _holder_of_shared_set(entries: list[Entry]) -> Strategy:
    """A shared set that comes out of the source is withheld from every row, so that all have the same split."""
    holders = {own: entry.strategy for entry in entries if (own := entry.strategy.shared_set()) and not own.file}
    if len(holders) > 1:
        raise EdgeflError("Each shared_fraction leaves the devices other data. Give one, and vary device_share.")
    return next(iter(holders.values()), Strategy())


def _run(entry: Entry, dealt: Partition, out: Path, workers: int | None, cluster: str | None) -> Score:
    if not (wanted := entry.strategy.shared_set()):
        dealt = replace(dealt, shared=None)
    elif wanted.file:
        dealt = replace(dealt, shared=wanted.read(entry.job.reader()))
    if (validation := entry.pools_all_but) is None:
        summary = simulate_partition(entry.job, entry.strategy, dealt, out, workers=workers, cluster=cluster)
        asked = summary["device_accuracy_source"] == "validation parts"
        return _score(summary, [*summary["device_accuracy"].values()] if asked else [])

    parts = [hold_out(dealt.train.subset(own), validation, entry.job.seed) for own in dealt.split.devices.values()]
    pooled = _pooled(dealt, [train for train, _ in parts])
    summary = simulate_partition(entry.job, entry.strategy, pooled, out, workers=workers, cluster=cluster)
    model = StoredModel.load(out / "model.onnx")
    score = _score(summary, [_accuracy(model, held_out) for _, held_out in parts if len(held_out)])
    return replace(score, bytes_up=None, bytes_down=None)


def _pooled(dealt: Partition, parts: list[Samples]) -> Partition:
    rows, labels = (np.concatenate([getattr(part, name) for part in parts]) for name in ("rows", "labels"))
    everything = replace(dealt.train, rows=rows, labels=labels, groups=None)
    return replace(dealt, train=everything, split=Split({"pooled": np.arange(len(rows))}))


def _accuracy(model: StoredModel, samples: Samples) -> float:
    samples, _ = relabel(samples, model.classes)
    return float(np.mean(np.concatenate([*model.run(samples)]) == samples.labels))


def _score(summary: Record, by_device: list[float]) -> Score:
    return Score(
        test_accuracy=summary["accuracy"] if summary["accuracy_source"] == "test set" else None,
        device_accuracy=statistics.fmean(by_device) if by_device else None,
        worst_device=min(by_device, default=None),
        bytes_up=summary["bytes_up"],
        bytes_down=summary["bytes_down"],
        seconds=summary["seconds"],
    )
