"""Rows that hold no reading: another header, units, totals, and a last line that was cut short."""

import re
from collections.abc import Sequence

from edgefl_device.data.cells import NO_READING, starts_as_number
from edgefl_device.data.names import name_key, tidy
from edgefl_device.data.tables.layout import Layout

_SUMMARY = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|somme|gesamt|gesamtergebnis)( .{0,20})?"
    r"|(average|avg|mean|median|mittelwert|moyenne|min|minimum|max|maximum|count|std|stdev|std ?dev)[.:]?|(total|sum):"
)


def header_in(cells: Sequence[str], layout: Layout) -> list[str] | None:
    """The names, if the row is a header: it has at least half of the columns in use, and no reading."""
    names = [tidy(cell.removeprefix("# ").strip('"')) for cell in cells]
    known, keys = set(map(name_key, layout.header)), set(map(name_key, names))
    used = set(map(name_key, layout.names(layout.used)))
    return names if 2 * len(used & keys) >= len(used) and not any(map(starts_as_number, keys - known)) else None


def is_units(cells: Sequence[str], layout: Layout, below: Sequence[Sequence[str]]) -> bool:
    """For a row under a header: whether it has words, and nothing else, where the rows `below` have numbers."""
    numeric = {name_key(cells[i]) for i in (*layout.features, *layout.targets, *layout.time) if i < len(cells)}
    if any(starts_as_number(cell) and not cell.startswith("1/") for cell in numeric):
        return False
    label = slice(0) if layout.label is None else slice(layout.label, layout.label + 1)
    if "".join(cells[label]).strip() and sum(row[label] == cells[label] for row in below) > 1:
        return False
    return bool(numeric - (NO_READING - {"-"}))


def is_summary(cell: str) -> bool:
    return _SUMMARY.fullmatch(name_key(cell)) is not None


def summary_word(cells: Sequence[str], others: Sequence[Sequence[str]]) -> str:
    """A cell such as "Total", unless the `others` show that it is an ordinary entry of a column of names."""
    for column, cell in enumerate(cells):
        if is_summary(cell):
            entries = [name_key(row[column]) for row in others if column < len(row)]
            if name_key(cell) not in entries or 2 * sum(map(starts_as_number, entries)) > len(entries):
                return cell
    return ""


def has_fewer_decimals(cell: str, above: Sequence[str]) -> bool:
    """Only a fixed format writes trailing zeros, and only then does a shorter number prove anything."""
    decimals = [_decimals(other) for other in above]
    fixed = len(set(map(len, decimals))) == 1 and any(digits[1:].endswith("0") for digits in decimals)
    return fixed and len(_decimals(cell)) < len(decimals[0])


def _decimals(cell: str) -> str:
    return "".join(re.split("[.,]", cell.strip())[1:])
