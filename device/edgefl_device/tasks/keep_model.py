"""Keeping a model that is handed over, with whatever weights and constants are this device's own."""

from edgefl_broker.errors import TellableError
from edgefl_broker.protocol.replies import Reply
from edgefl_broker.protocol.tasks import Option, Role
from edgefl_device.engines.model_file import holds_trained_weights
from edgefl_device.program import Values
from edgefl_device.program.model_parts import assemble
from edgefl_device.tasks.assignment import Assignment, Done
from edgefl_device.tasks.own_fits import own_values
from edgefl_device.tasks.thresholds import filled, with_own_threshold


def perform(work: Assignment) -> Done:
    if Role.MODEL_FILE_PARTS in work.blobs:
        model = assemble(work.blobs[Role.MODEL_FILE_PARTS], work.blob(Role.CONSTANTS) + work.blobs.get(Role.MODEL, b""))
    else:
        model = work.blob(Role.MODEL_FILE)
    if Role.FIT in work.blobs:
        return Done(Reply(), model_file=filled(model, work.blob(Role.MODEL_FILE_LAYOUT), own_values(work)))
    personal = Option.PERSONAL in work.task.options
    if personal and not work.state.personal.size and not holds_trained_weights(model):
        raise TellableError("it has no trained weights of its own, so it does not take this model")
    if Role.PROGRAM in work.blobs and work.program.own_constants:
        values = with_own_threshold(work.runtime, work.program, work.values, *work.parts.for_threshold)
    elif personal and work.state.personal.size:
        values = Values(work.state.personal, work.state.personal[:0], work.state.personal[:0])
    else:
        return Done(Reply(), model_file=model)
    return Done(Reply(), model_file=filled(model, work.blob(Role.MODEL_FILE_LAYOUT), values))
