"""Dealing a job's data to simulated devices."""

from dataclasses import dataclass, replace

from edgefl.job import Job
from edgefl.simulation.datasets import load_source
from edgefl.simulation.splits.split import Split, split_samples
from edgefl.simulation.splits.vetted import vetted
from edgefl.strategies import Strategy
from edgefl_device.data import Samples, relabel
from edgefl_device.data.steps.validation import as_one_log


@dataclass(frozen=True, eq=False)
class Partition:
    train: Samples
    split: Split
    test: Samples | None
    shared: Samples | None
    notes: tuple[str, ...] = ()  # on the data as a whole; they have been logged


def partition(job: Job, strategy: Strategy, source: tuple[Samples, Samples | None] | None = None) -> Partition:
    """`source` stands in for the job's training and test data."""
    train, test = source or load_source(job.data, parts=job.split.kind == "files", objective=job.objective.kind)
    shared, wanted = None, strategy.shared_set()
    if wanted and wanted.file:
        shared = wanted.read(job.reader())
    elif wanted:
        train, shared = wanted.hold_out(train, job.seed, validated=test is None)
    classes = train.classes
    train, split, remarks = vetted(job, train, split_samples(train, job.split, job.seed))
    if train.classes != classes:
        test, shared = (None if held is None else relabel(held, train.classes)[0] for held in (test, shared))
    train = as_one_log(train, by_group=job.split.kind in ("files", "group"))
    notes = tuple(dict.fromkeys([*train.notes, *remarks, *(test.notes if test else ())]))
    return Partition(replace(train, notes=()), split, test, shared, notes)
