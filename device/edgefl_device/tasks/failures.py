"""What a device says of an error. Its words may quote cells and paths, so the coordinator hears only its kind."""

import re
from dataclasses import fields

from edgefl_broker.errors import DivergedError, EdgeflError, ProtocolError, TellableError
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.live.feed import TooFewError
from edgefl_device.data.settings import ReaderKeys

_KEYS = {f"data.{field.name}" for field in fields(ReaderKeys)} | {"data.shape"}
_KINDS: tuple[tuple[type[BaseException], str], ...] = (
    (MemoryError, "it ran out of memory"),
    (TooFewError, "it has too few samples so far"),
    (NoSamplesError, "its data gives no sample"),
    (EdgeflError, "it cannot use its data"),
    (BaseException, "it has failed"),
)


def cause_of(error: BaseException) -> str:
    """Words that may leave the device."""
    if isinstance(error, TellableError):
        return str(error)
    if isinstance(error, OSError):
        return f"it cannot use its disk: {error.strerror or 'its own log says why'}"
    kind = next(words for kind, words in _KINDS if isinstance(error, kind))
    keys = dict.fromkeys(key for key in re.findall(r"data\.[a-z_]+", str(error)) if key in _KEYS)
    return f"{kind}; its own log says why" + f", and names {' and '.join(keys)}" * bool(keys)


def in_full(error: BaseException) -> str:
    """For the device's own log."""
    if isinstance(error, EdgeflError | OSError | MemoryError):
        return str(error) or cause_of(error)
    return f"{type(error).__name__}: {error}"


def failure(error: BaseException) -> Reply:
    """Unless the task is at fault, it is this device's disk, memory or data. `Guard.released` takes the words out."""
    own = Remark(0) if isinstance(error, ProtocolError) else Remark.OWN_FAULT
    words = {Section.ERROR: in_full(error), Section.CAUSE: cause_of(error)}
    sections = {tag: text.encode(errors="replace")[:1000] for tag, text in words.items()}
    return Reply(remarks=Remark.DIVERGED if isinstance(error, DivergedError) else own, sections=sections)
