"""The describe task: what a device says about its data."""

from collections.abc import Mapping

import numpy as np

from edgefl_broker.protocol.notes import pack_notes
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Option, Role, Task
from edgefl_broker.protocol.wire import pack_names
from edgefl_device.data import Samples, reorder_columns
from edgefl_device.data.offsets import less_offsets, needed_offsets
from edgefl_device.objectives import statistics
from edgefl_device.support.payloads import to_array, to_bytes
from edgefl_device.tasks.assignment import Assignment, Done


def perform(work: Assignment) -> Done:
    held, recent = work.data.samples, None
    if work.recent:
        recent = reorder_columns(held.subset(np.arange(len(held))[-work.recent :]), work.columns)
        recent = less_offsets(recent, work.columns, ())
    return Done(describe(work.task, work.blobs, work.parts.train if Role.CLASSES in work.blobs else held, recent))


def describe(task: Task, blobs: Mapping[Role, bytes], samples: Samples, recent: Samples | None = None) -> Reply:
    """The histograms are of the `recent` samples, where those are given."""
    sections = {Section.SHAPE: to_bytes(samples.shape, "<u4")}
    if Role.CLASSES not in blobs:
        sections |= {Section.CLASSES: pack_names(samples.classes), Section.COLUMNS: pack_names(samples.columns)}
        if (offsets := needed_offsets(samples)).any():  # under masks, one would be as good as a reading
            sections[Section.OFFSETS] = to_bytes(
                np.where(offsets, np.nan, 0) if Role.MASKING in blobs else offsets, "<f8"
            )
        if samples.lost_classes:
            sections[Section.LOST_CLASSES] = pack_names(samples.lost_classes[:100])
        if single := statistics.single_classes(samples):
            sections[Section.SINGLE_CLASSES] = pack_names(single[:100])
    if Option.LABEL_COUNTS in task.options:
        sections[Section.LABEL_COUNTS] = to_bytes(statistics.label_counts(samples), "<u4")
    if Option.CHANNEL_SUMS in task.options:
        sections[Section.CHANNEL_SUMS] = to_bytes(statistics.channel_sums(samples), "<f8")
    if Option.TARGET_SUMS in task.options:
        sections[Section.TARGET_SUMS] = to_bytes(statistics.target_sums(samples), "<f8")
    if samples.notes and Role.CLASSES in blobs:
        sections[Section.NOTE] = pack_notes(samples.notes)
    if Role.HISTOGRAM_SCALE in blobs:
        mean, deviation = to_array(blobs[Role.HISTOGRAM_SCALE], (2, samples.shape[0]))
        sections[Section.HISTOGRAMS] = to_bytes(statistics.value_histograms(recent or samples, mean, deviation), "<u4")
    remarks = Remark.PIXELS if samples.values.dtype == np.uint8 else Remark(0)
    return Reply(remarks=remarks, samples=len(samples), sections=sections)
