"""What the levels of a topic say of its messages, under a filter with wildcards."""

from functools import lru_cache
from typing import NamedTuple

_WILDCARDS = ("+", "#", "{group}", "{channel}")
_FILLERS = {"state", "value", "val", "reading", "data"}
_VERBS = {who + verb for who in "ND" for verb in ("BIRTH", "DATA", "DEATH", "CMD")}


class Levels(NamedTuple):
    topic: str = ""  # of the sender, whichever kind of message it sent
    group: str = ""  # what {group} matched
    channel: tuple[str, ...] = ()  # what {channel} matched
    others: tuple[str, ...] = ()  # what + and # matched
    last: str = ""  # the last level that says anything


def has_wildcard(pattern: str) -> bool:
    return any(level in _WILDCARDS for level in pattern.split("/"))


def sparkplug_parts(topic: str) -> tuple[str, str]:
    """The kind of a Sparkplug message, and its topic without that."""
    levels = topic.split("/") if topic.startswith("spBv1.0/") else []
    if len(levels) > 3 and levels[2] in _VERBS:
        return levels.pop(2), "/".join(levels)
    return "STATE" * (levels[1:2] == ["STATE"]), topic


@lru_cache(maxsize=4096)
def levels_of(topic: str, pattern: str) -> Levels:
    levels, wanted = topic.split("/"), pattern.split("/")
    if wanted[-1] == "#":
        wanted += ["#"] * (len(levels) - len(wanted))
    pairs = list(zip(wanted, levels, strict=False))
    verb, sender = sparkplug_parts(topic)
    if verb:
        del pairs[2:3]
    while len(pairs) > 1 and pairs[-1][1].lower() in _FILLERS and not pairs[-1][0].startswith("{"):
        if not any(want in _WILDCARDS for want, _ in pairs[:-1]) and pairs[-1][0] in _WILDCARDS:
            break
        pairs.pop()

    def matched(*wildcards: str) -> tuple[str, ...]:
        return tuple(level for want, level in pairs if want in wildcards and level)

    last = next((level for want, level in reversed(pairs) if want != "{group}" and level), "value")
    return Levels(sender, "/".join(matched("{group}")), matched("{channel}"), matched("+", "#"), last)
