"""Each party's memory and disk over the rounds, and whether they are flat."""

import os
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.live import own_memory

# These hold a record for each alarm or action. The product keeps 2,000 unlabelled alarms of a device.
RECORDS = ("alarms.jsonl", "actions.jsonl", "alarms.sqlite*")
# These fill for up to 700 rounds of this job, and are then cut back. In a much shorter run they fail, as still growing.
JOURNALS = {  # with the most bytes, worked out for this job
    "topics/*/samples.bin": 1.5e6,  # three times the samples that are held, and 1 MB
    "watch/samples.bin": 1.5e6,
    "trained.bin": 0.7e6,  # keys: twice those that are held, and 65,536 more
    "screen/verdicts.bin": 0.6e6,
    "batches.safetensors": 0.96e6,  # 13 bytes for each of those keys
    "state/*": 1.8e6,
    "outbox/*-wal": 0.3e6,  # 64 of SQLite's pages
}
MEMORY_SLACK, HANDLE_SLACK, DISK_SLACK = 3e6, 3, 0.15  # bytes; open files and threads; a share


class Look(NamedTuple):
    round: int
    pid: int
    memory: int
    handles: int  # open files and threads
    disk: Mapping[str, int]  # by path, with # for any number
    seconds: float  # of the processor


class Growth(NamedTuple):
    what: str
    rounds: tuple[int, int]
    before: float
    after: float
    limit: float | None
    unit: float = 1e6

    @property
    def sound(self) -> bool:
        return self.limit is None or self.after <= self.limit

    def row(self) -> list[str]:
        figures = (self.before, self.after, self.limit)
        shown = ("" if one is None else f"{one / self.unit:.{2 * (self.unit > 1)}f}" for one in figures)
        return [self.what, "{:,} to {:,}".format(*self.rounds), *shown, "" if self.sound else "FAILED"]


def look(round_: int, pid: int, folder: Path | None) -> Look:
    disk = Counter[str]()
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names) if folder else ()
    for path in paths:  # unlike `rglob`, that outlasts a folder that goes meanwhile
        with suppress(OSError):
            disk[re.sub(r"[0-9a-f]{8,}|\d+", "#", str(path.relative_to(folder)))] += path.stat().st_size
    process = psutil.Process(pid)
    handles = process.num_fds() + process.num_threads()
    return Look(round_, pid, own_memory(process), handles, disk, sum(process.cpu_times()[:2]))


def of_process(name: str, looks: Sequence[Look]) -> Iterator[Growth]:
    """Within its last life, so that no restart hides a leak. Medians."""
    rounds, early, late = _stretches([one for one in looks if one.pid == looks[-1].pid])
    before, after = (statistics.median(one.memory for one in some) for some in (early, late))
    yield Growth(f"{name}: memory, MB", rounds, before, after, before + MEMORY_SLACK)
    before, after = (statistics.median(one.handles for one in some) for some in (early, late))
    yield Growth(f"{name}: open files and threads", rounds, before, after, before + HANDLE_SLACK, unit=1)


def of_folder(name: str, looks: Sequence[Look]) -> Iterator[Growth]:
    """All but the RECORDS and JOURNALS. Means, since logs and stores fill and are cut back in turn."""
    rounds, early, late = _stretches(looks)
    before, after = (
        statistics.mean(_size(one, "*") - _size(one, *RECORDS, *JOURNALS) for one in some) for some in (early, late)
    )
    yield Growth(f"{name}: disk, MB", rounds, before, after, before * (1 + DISK_SLACK))


def of_growing_files(looks: Sequence[Look]) -> Iterator[Growth]:
    """Their peak in each half of the run: the 95th percentile, since a file is doubled while it is saved."""
    rounds = min(one.round for one in looks), max(one.round for one in looks)
    halves = [[one for one in looks if (2 * one.round > sum(rounds)) == late] for late in (False, True)]

    def peaks(*patterns: str) -> list[float]:
        return [float(np.percentile([_size(one, *patterns) for one in some], 95)) for some in halves]

    for pattern, bound in JOURNALS.items():
        before, after = peaks(pattern)
        yield Growth(f"{pattern}: peak, MB", rounds, before, after, min(bound, before * (1 + DISK_SLACK)))
    before, after = peaks(*RECORDS)
    yield Growth("The record of alarms and actions, which grows with them, MB", rounds, before, after, None)


def _size(look: Look, *patterns: str) -> int:
    return sum(size for path, size in look.disk.items() if any(fnmatch(path, pattern) for pattern in patterns))


def _stretches(looks: Sequence[Look]) -> tuple[tuple[int, int], list[Look], list[Look]]:
    """The second and the last quarter of its rounds. The first is for settling."""
    first, last = looks[0].round, looks[-1].round
    early = [one for one in looks if last - first <= 4 * (one.round - first) <= 2 * (last - first)]
    late = [one for one in looks if 4 * (one.round - first) >= 3 * (last - first)]
    return (first, last), early or [looks[0]], late
