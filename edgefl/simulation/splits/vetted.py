"""What enrolment would say of the classes of each device of a split, whose samples share one list of them."""

from dataclasses import replace

import numpy as np

from edgefl.coordinator.joining.vetting import vet_classes
from edgefl.fleet.descriptions import Introduction
from edgefl.job import Job
from edgefl.simulation.splits.split import Split
from edgefl_broker import log
from edgefl_device.data import Samples, relabel
from edgefl_device.objectives.statistics import label_counts, single_classes


def introduce(device: str, own: Samples) -> Introduction:
    classes = tuple(own.classes[label] for label in np.flatnonzero(label_counts(own)))
    return Introduction(device, own.shape, classes, own.columns, own.values.dtype == np.uint8, (), single_classes(own))


def vetted(job: Job, train: Samples, split: Split) -> tuple[Samples, Split, list[str]]:
    """Without the devices that would be refused, or their classes, and a note on each that was remarked on."""
    if not job.objective.traits.has_classes:
        return train, split, []
    said = [introduce(device, train.subset(own)) for device, own in split.devices.items()]
    verdicts = vet_classes(job, said, dealt=job.split.kind not in ("files", "group"))
    notes = [f"Refused {device}: {reason}." for device, reason in verdicts.refused.items()]
    notes += [f"{device}: {remark}" for device, remark in verdicts.remarks.items()]
    for note in notes:
        log.warning("%s", note)
    if not verdicts.refused:
        return train, split, notes
    devices = {device: own for device, own in split.devices.items() if device not in verdicts.refused}
    kept = np.sort(np.concatenate(list(devices.values())))
    train = train.subset(kept)
    train, _ = relabel(train, [train.classes[label] for label in np.flatnonzero(label_counts(train))])
    devices = {device: np.searchsorted(kept, own) for device, own in devices.items()}
    return train, replace(split, devices=devices), notes
