"""The skew of a job's split, or of a run's fleet."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from edgefl.job import Job, JobSource, load_job
from edgefl.runs.records import read_record
from edgefl.runs.skew.distances import Skew
from edgefl.simulation.partition import partition
from edgefl.strategies.registry import build_strategy
from edgefl_broker.errors import EdgeflError
from edgefl_device.describe import channel_sums, label_counts, mean_and_deviation, value_histograms

log = logging.getLogger("edgefl")

_MOST_HISTOGRAMS = 1_000_000  # devices × channels: half a gigabyte


def measure_skew(source: JobSource | Job, overrides: Sequence[str] = ()) -> Skew:
    """How the devices' data differ: in a job's split, or as far as the devices of a run folder shared it."""
    if not isinstance(source, str | os.PathLike) or not Path(source).is_dir():
        return _of_split(load_job(source, overrides))
    if overrides:
        raise EdgeflError(f"--set changes a job, but {source} is a folder. Name the job file, or leave --set out.")
    return read_skew(Path(source))


def _of_split(job: Job) -> Skew:
    dealt = partition(job, build_strategy(job))
    samples, split = dealt.train, dealt.split
    mean, deviation = mean_and_deviation(channel_sums(samples), len(samples))
    with_values = len(split.devices) * len(mean) <= _MOST_HISTOGRAMS
    if not with_values:
        log.warning("Measuring labels only: devices × channels is above %s.", f"{_MOST_HISTOGRAMS:,}")
    devices = {
        device: {
            "samples": len(own),
            "label_counts": label_counts(samples.subset(own)),
            "histograms": value_histograms(samples.subset(own), mean, deviation) if with_values else None,
        }
        for device, own in split.devices.items()
    }
    channels = samples.columns or [f"channel {number}" for number in range(len(mean))]
    return Skew.of({"classes": samples.classes, "channels": channels, "devices": devices})


def read_skew(run: Path) -> Skew:
    """The skew of what a run's devices shared about their data."""
    fleet = read_record(Path(run) / "fleet.json")
    if not fleet.get("devices"):
        raise EdgeflError(f"{run} has no fleet.json. Name a job file, or the folder of a run that has started.")
    skew = Skew.of(fleet)
    if not skew.labels and not skew.values:
        raise EdgeflError(
            f"The devices of {run} shared no label counts or value histograms. Set fleet.share_histograms = true."
        )
    return skew
