"""The messages of a topic that later ones cannot be read without, such as a CSV header."""

from collections.abc import Callable, Iterable
from itertools import accumulate, chain

from edgefl_device.data.sources.base import Message

ContextOf = Callable[[Message], tuple[str, bytes] | None]  # for such a message: what it is about, and the part to keep
_OF_A_KEY, _MOST_BYTES = 20, 8_000_000


def newest_contexts(messages: Iterable[Message], context_of: ContextOf) -> list[Message]:
    """The last few that differ, for each thing that they are about, oldest first."""
    by_key: dict[str, dict[bytes, Message]] = {}
    for message in messages:
        if message.data and (found := context_of(message)):
            kept, part = by_key.setdefault(found[0], {}), found[1]
            if part != next(reversed(kept), None):
                kept.pop(part, None)
                kept[part] = message._replace(data=part)
            if len(kept) > _OF_A_KEY:
                del kept[next(iter(kept))]
    newest_first = sorted(chain.from_iterable(map(dict.values, by_key.values())), key=lambda message: -message.number)
    sizes = accumulate(len(message.data) for message in newest_first)
    return [message for message, size in zip(newest_first, sizes, strict=True) if size <= _MOST_BYTES][::-1]
