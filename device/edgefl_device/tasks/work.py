"""A device's work: (task, state) -> (reply, state). Real and simulated devices both run this."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.replies import Section
from edgefl_broker.protocol.tasks import Kind
from edgefl_broker.protocol.wire import pack_names
from edgefl_device.data import relabel
from edgefl_device.tasks import class_statistics, describe, evaluate, feature_sums, keep_model, train
from edgefl_device.tasks.assignment import Assignment, Done
from edgefl_device.tasks.failures import failure

PERFORM: dict[Kind, Callable[[Assignment], Done]] = {  # the steps of masking are the privacy guard's
    Kind.DESCRIBE: describe.perform,
    Kind.TRAIN: train.perform,
    Kind.EVALUATE: evaluate.perform,
    Kind.CLASS_STATISTICS: class_statistics.perform,
    Kind.KEEP_MODEL: keep_model.perform,
    Kind.FEATURE_SUMS: feature_sums.perform,
}
_MOST_NEW_CLASSES, _NEW_CLASS_BYTES = 100, 2000
_SAMPLES_OF_A_CLASS = 10  # fewer may be a slip of the pen


class Work(Assignment):
    def perform(self) -> Done:
        """Do the task. What the user can mend comes back as a reply that names it."""
        start, news = time.monotonic(), {}
        try:
            if self.task.kind.contributes:
                news = self._new_classes()
            done = PERFORM[self.task.kind](self)
        except EdgeflError as error:
            done = Done(failure(error))
        sections, seconds = {**done.reply.sections, **news}, time.monotonic() - start
        return replace(done, reply=replace(done.reply, task=self.task.id, seconds=seconds, sections=sections))

    def _new_classes(self) -> dict[Section, bytes]:
        """The classes that this device has and the fleet lacks, the most frequent first."""
        try:
            unknown_classes = self.parts.unknown_classes
        except EdgeflError:  # perhaps it has no others
            unknown_classes = relabel(self.data.samples, self.classes)[1]
        frequent = Counter(unknown_classes).most_common(_MOST_NEW_CLASSES)
        names = [name for name, count in frequent if count >= _SAMPLES_OF_A_CLASS]
        while len(pack_names(names)) > _NEW_CLASS_BYTES:
            names.pop()
        return {Section.CLASSES: pack_names(names)} if names else {}
