"""What every action is."""

import dataclasses
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct, field

from edgefl_broker.protocol.alarms import Verdict


@dataclass(frozen=True)
class Directives:
    """What a run's actions come to. The stages heed it."""

    pinned: int = 0  # the round whose model devices are to hold, whatever is newer
    releases: int = 0  # each lets the newest model through, even one that was held back
    retired: frozenset[str] = frozenset()
    labels: Mapping[str, Verdict] = dataclasses.field(default_factory=dict)  # by alarm


class Action(Struct, frozen=True, kw_only=True, tag_field="action"):
    """A subclass gives its stored `tag`, which never changes."""

    format: Literal[1] = 1
    time: float = field(default_factory=time.time)

    def apply(self, state: Directives) -> Directives:
        raise NotImplementedError

    def in_words(self) -> str:
        raise NotImplementedError
