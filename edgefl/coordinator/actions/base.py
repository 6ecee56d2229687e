"""What every action is."""

import time
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct, field


@dataclass(frozen=True)
class Directives:
    """What a run's actions come to. The stages heed it."""

    pinned: int = 0  # the round whose model devices are to hold, whatever is newer


class Action(Struct, frozen=True, kw_only=True, tag_field="action"):
    """A subclass gives its stored `tag`, which never changes."""

    format: Literal[1] = 1
    time: float = field(default_factory=time.time)

    def apply(self, state: Directives) -> Directives:
        raise NotImplementedError
