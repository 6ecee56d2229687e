"""What the report, the dashboard and a comparison's page are made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

import jinja2

from edgefl.support.plaintext import filled_columns, printable

Tone = Literal["good", "doubt", "bad"]


class Answer(NamedTuple):
    question: str
    headline: str
    tone: Tone
    lines: Sequence[str] = ()


class Chart(NamedTuple):
    title: str
    caption: str
    svg: str


class Button(NamedTuple):
    """Only the dashboard shows it."""

    text: str
    action: str
    subject: str
    question: str  # asked before it acts


@dataclass(frozen=True)
class Section:
    """One part of a page. With nothing in it, it is left out."""

    title: str
    charts: Sequence[Chart] = ()
    notes: Sequence[str] = ()
    rows: Sequence[Mapping[str, str]] = field(default_factory=list)
    rows_title: str = ""
    buttons: Sequence[Sequence[Button]] = ()  # for each row

    def __bool__(self) -> bool:
        return bool(self.charts or self.notes or self.rows)


@cache
def templates() -> jinja2.Environment:
    """By their paths in the package."""
    found = jinja2.Environment(
        loader=jinja2.PackageLoader("edgefl", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    found.filters |= {"printable": printable, "filled_columns": filled_columns}
    return found
