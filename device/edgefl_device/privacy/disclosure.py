"""What a reply may hold under differential privacy. All that is not named here stays on the device."""

from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role
from edgefl_device.data.samples import Label
from edgefl_device.privacy.demands import RefusalError
from edgefl_device.privacy.noise import Terms
from edgefl_device.tasks.assignment import Assignment

_WITHHELD = b"it failed, and the reason stays in its own log, since it could quote its data"
_SCORES = {Section.CORRECT, Section.METRICS, Section.LABEL_COUNTS, Section.PREDICTIONS}


def require_covered(work: Assignment, terms: Terms) -> None:
    kind, options = work.task.kind, work.task.options
    if kind is Kind.EVALUATE:
        own = work.program.own_constants or Option.PERSONAL in options  # these come from the training part
        if own or Option.ON_TRAINING_PART in options or not terms.validation:
            raise RefusalError("differential privacy does not cover these scores")
    elif kind not in (Kind.DESCRIBE, Kind.TRAIN, Kind.MASKING, Kind.KEEP_MODEL):
        raise RefusalError(f"differential privacy does not cover {kind.name.lower().replace('_', ' ')}")


def disclosed(work: Assignment, terms: Terms | None, reply: Reply) -> Reply:
    """Of a reply that was made as in any other job."""
    if Section.ERROR in reply.sections:
        return failed(reply)
    if work.task.kind is Kind.EVALUATE:
        scores = {tag: data for tag, data in reply.sections.items() if tag in _SCORES}
        return Reply(task=reply.task, samples=reply.samples, loss=reply.loss, sections=scores)
    if work.task.kind is not Kind.DESCRIBE:
        return Reply(task=reply.task)
    allowed = {Section.SHAPE, Section.COLUMNS}
    if terms and terms.normalization:
        allowed |= {Section.CHANNEL_SUMS, Section.TARGET_SUMS, Section.OFFSETS}
    sections = {tag: data for tag, data in reply.sections.items() if tag in allowed}
    if Role.CLASSES not in work.blobs:  # other objectives' "classes" only name the target columns
        labelled = isinstance(work.data.samples.target, Label)
        sections[Section.CLASSES] = b"" if labelled else reply.sections[Section.CLASSES]
    return Reply(task=reply.task, remarks=reply.remarks & Remark.PIXELS, samples=reply.samples, sections=sections)


def failed(reply: Reply) -> Reply:
    return Reply(task=reply.task, remarks=reply.remarks & Remark.OWN_FAULT, sections={Section.ERROR: _WITHHELD})
