"""What a model makes of each class that a device holds."""

from edgefl_broker.protocol.replies import Reply, Section
from edgefl_device.objectives.prototypes import class_statistics
from edgefl_device.program import Values
from edgefl_device.tasks.assignment import Assignment, Done


def perform(work: Assignment) -> Done:
    fitted = work.confined()
    return Done(Reply(samples=len(work.parts.train), sections=statistics(work, work.values)), fitted=fitted)


def statistics(work: Assignment, values: Values) -> dict[Section, bytes]:
    """What the model with these values makes of each class of the training part."""
    outputs = work.runtime.outputs(work.program, values, work.parts.train, (work.data.key, "train"))
    return class_statistics(outputs, work.program, work.task.options)
