"""The differences that lead to a task's model, by which a device that missed rounds catches up."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from edgefl_broker.protocol.tasks import BlobName, Role, Task

_ENTRY = struct.Struct("<16sI16s")
ENTRY_SIZE = _ENTRY.size


class Step(NamedTuple):
    base: bytes  # digests of models
    difference: BlobName
    result: bytes


def pack_history(earlier: Iterable[tuple[bytes, BlobName]]) -> bytes:
    """A MODEL_HISTORY blob: each base and the difference that applies to it, oldest first, up to MODEL_BASE."""
    return b"".join(_ENTRY.pack(base, *difference) for base, difference in earlier)


def steps_to(task: Task, history: bytes) -> list[Step]:
    """Those of the history, then the task's own."""
    named = task.blobs
    if not {Role.MODEL, Role.MODEL_BASE, Role.MODEL_DIFFERENCE} <= named.keys():
        return []
    entries = _ENTRY.iter_unpack(b"" if len(history) % ENTRY_SIZE else history)
    links = [(base, BlobName(length, digest)) for base, length, digest in entries]
    links.append((named[Role.MODEL_BASE].digest, named[Role.MODEL_DIFFERENCE]))
    results = [base for base, _ in links[1:]] + [named[Role.MODEL].digest]
    return [Step(*link, result) for link, result in zip(links, results, strict=True)]
