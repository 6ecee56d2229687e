"""What a model makes of each class that a device holds."""

import numpy as np

from edgefl_broker.errors import TellableError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_device.objectives.prototypes import class_statistics
from edgefl_device.program import Values
from edgefl_device.storage.batches import TRAINING
from edgefl_device.tasks.assignment import Assignment, Done


def perform(work: Assignment) -> Done:
    fitted, sections = work.confined(), statistics(work, work.values)
    count = int(np.count_nonzero(work.summable.sides["train"] == TRAINING))
    return Done(Reply(samples=count, sections=sections), fitted=fitted)


def statistics(work: Assignment, values: Values) -> dict[Section, bytes]:
    """What the model with these values makes of each class of the training part."""
    samples = work.summable.of("train", work.summable.sides["train"] == TRAINING)
    if not len(samples):
        raise TellableError(f"it has no class with the {work.floor} samples that a sum takes")
    name = "train" if samples is work.parts.train else "summable"
    outputs = work.runtime.outputs(work.program, values, samples, (work.data.key, name))
    return class_statistics(outputs, work.program, work.task.options)
