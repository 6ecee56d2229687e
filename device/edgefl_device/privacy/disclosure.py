"""What a reply may hold as it leaves. Under differential privacy, all that is not named here stays on the device."""

from dataclasses import replace

from edgefl_broker.protocol.notes import pack_notes, unpack_notes
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role
from edgefl_device.data.samples import Label
from edgefl_device.privacy.bounded import is_bounded
from edgefl_device.privacy.demands import RefusalError
from edgefl_device.privacy.noise import Terms
from edgefl_device.tasks.assignment import Assignment

UNCOUNTED = 1  # in place of its number of samples
_WITHHELD = b"it failed; its own log says why"
_SCORES = {Section.CORRECT, Section.METRICS, Section.LABEL_COUNTS, Section.PREDICTIONS}


def without_words(reply: Reply) -> Reply:
    """Of a note, its code, column and amount; of an error, its cause."""
    sections = dict(reply.sections)
    cause = sections.pop(Section.CAUSE, _WITHHELD)
    if Section.ERROR in sections:
        sections[Section.ERROR] = cause
    if Section.NOTE in sections:
        sections[Section.NOTE] = pack_notes(note.without_words() for note in unpack_notes(sections[Section.NOTE]))
    return replace(reply, sections=sections)


def require_covered(work: Assignment, terms: Terms) -> None:
    kind, options = work.task.kind, work.task.options
    if kind is Kind.EVALUATE:
        own = work.program.own_constants or Option.PERSONAL in options  # these come from the training part
        if (
            own
            or Option.ON_TRAINING_PART in options
            or work.blobs.keys() & {Role.FIT, Role.CLASS_SCORES}
            or not terms.validation
        ):
            raise RefusalError("differential privacy does not cover these scores")
    elif kind is Kind.DESCRIBE and Option.SUMMED in options and not is_bounded(work.task):
        if not terms.normalization or Option.LABEL_COUNTS in options:
            raise RefusalError("differential privacy does not cover these sums")
    elif kind is Kind.CLASS_STATISTICS:
        raise RefusalError("differential privacy does not cover class statistics")


def disclosed(work: Assignment, terms: Terms | None, reply: Reply) -> Reply:
    """Of a reply that was made as in any other job."""
    if Section.ERROR in reply.sections:
        return failed(reply)
    if work.task.kind is Kind.EVALUATE:
        scores = {tag: data for tag, data in reply.sections.items() if tag in _SCORES}
        return Reply(task=reply.task, samples=reply.samples, loss=reply.loss, sections=scores)
    if work.task.kind is not Kind.DESCRIBE:
        return Reply(task=reply.task)
    allowed, public = {Section.SHAPE, Section.COLUMNS}, bool(terms and terms.normalization)
    allowed |= {Section.CHANNEL_SUMS, Section.TARGET_SUMS, Section.OFFSETS} if public else set()
    sections = {tag: data for tag, data in reply.sections.items() if tag in allowed}
    if Role.CLASSES not in work.blobs:  # other objectives' "classes" only name the target columns
        labelled = isinstance(work.data.samples.target, Label)
        sections[Section.CLASSES] = b"" if labelled else reply.sections[Section.CLASSES]
    samples = reply.samples if public else UNCOUNTED
    return Reply(task=reply.task, remarks=reply.remarks & Remark.PIXELS, samples=samples, sections=sections)


def failed(reply: Reply) -> Reply:
    """Even the cause may tell how much data there is."""
    return Reply(task=reply.task, remarks=reply.remarks & Remark.OWN_FAULT, sections={Section.ERROR: _WITHHELD})
