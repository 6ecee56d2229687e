"""A model's passes as data: loops around calls of kernels, whose every size is a constant."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias


@dataclass(frozen=True)
class Variable:
    """A number or an address that the frame holds."""

    slot: int


@dataclass(frozen=True)
class Address:
    """So many floats past an address in the frame, and so many more for each turn of the loops around it."""

    base: int | None  # None is the frame itself
    offset: int = 0
    steps: tuple[tuple[int, int], ...] = ()  # a loop's number, and the floats for each turn

    def __add__(self, floats: int) -> "Address":
        return replace(self, offset=self.offset + floats)

    def at(self, loop: int | None, floats: int) -> "Address":
        return self if loop is None else replace(self, steps=(*self.steps, (loop, floats)))


@dataclass(frozen=True)
class Pass:
    """Another pass, for a kernel to call."""

    name: str


Extent: TypeAlias = int | Variable
Leaf: TypeAlias = int | float | Variable | Address | Pass
Argument: TypeAlias = "Leaf | tuple[Argument, ...]"

FRAME = Address(None)


@dataclass(frozen=True)
class Call:
    kernel: str  # module.function
    arguments: tuple[Leaf, ...]


@dataclass
class Loop:
    number: int
    extent: Extent
    body: list["Call | Loop"] = field(default_factory=list)


class Code:
    """Collects one pass."""

    def __init__(self) -> None:
        self.body: list[Call | Loop] = []
        self._open, self._numbers = [self.body], itertools.count()

    def call(self, kernel: str, *arguments: Argument) -> None:
        self._open[-1].append(Call(kernel, tuple(_leaves(arguments))))

    def cut(self) -> "Code":
        """Take away all that was collected, as a pass of its own. No loop may be open."""
        taken = Code()
        taken.body[:], self.body[:] = self.body, []
        return taken

    @contextmanager
    def loop(self, extent: Extent) -> Iterator[int | None]:
        """Repeat what is collected within. It gives the loop's number, for `Address.at`."""
        if extent == 1:
            yield None
            return
        loop = Loop(next(self._numbers), extent)
        self._open[-1].append(loop)
        self._open.append(loop.body)
        yield loop.number
        self._open.pop()


def _leaves(argument: Argument) -> Iterator[Leaf]:
    if isinstance(argument, tuple):
        for each in argument:
            yield from _leaves(each)
    else:
        yield argument
