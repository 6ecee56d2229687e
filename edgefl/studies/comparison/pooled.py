"""The pooled control: one device that holds every training part, scored as the fleet's own models are."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgefl.coordinator.store.checkpoint import read_checkpoint
from edgefl.objectives import objective_of
from edgefl.simulation.partition import Partition
from edgefl.simulation.splits import Split
from edgefl.studies.comparison.entries import Entry
from edgefl_device.data import ReaderSettings
from edgefl_device.engines.runtime import Runtime
from edgefl_device.objectives import metrics_of
from edgefl_device.tasks.local import LocalData, Parts
from edgefl_device.tasks.thresholds import with_own_threshold


def device_parts(dealt: Partition, reader: ReaderSettings) -> list[Parts]:
    """What each simulated device trains and validates on."""
    train = dealt.train
    return [
        LocalData(train.subset(own), reader, device).parts(train.classes, train.columns)
        for device, own in dealt.split.devices.items()
    ]


def pooled(dealt: Partition, parts: list[Parts]) -> Partition:
    rows, labels = (np.concatenate([getattr(own.train, name) for own in parts]) for name in ("rows", "labels"))
    everything = replace(parts[0].train, rows=rows, labels=labels, groups=None)
    return replace(dealt, train=everything, split=Split({"pooled": np.arange(len(rows))}))


def device_metrics(entry: Entry, run: Path, parts: list[Parts]) -> list[dict[str, float]]:
    """The run's model on each validation part. An anomaly detector gets each device's own threshold."""
    saved = read_checkpoint(run / "checkpoint.bin", entry.strategy)
    model, objective = getattr(saved.state, "model", saved.state), objective_of(entry.job)
    program, runtime, found = model.program, Runtime(), []
    for own in parts:
        if len(own.scored):
            runtime.forget_features()  # those of the device before
            train, scored = (saved.schema.fitted(part, "A device") for part in (own.train, own.scored))
            values = with_own_threshold(runtime, program, model.values, train)
            outputs = runtime.outputs(program, values, scored, "scored")
            sums = metrics_of(program).sums(outputs, program, None, values, scored, runtime.metrics)[0]
            found.append(objective.metrics(sums))
    return found
