"""Names and figures as people read them, in the terminal and in the report."""

import time
from collections.abc import Container, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def printable(text: str, longest: int = 300) -> str:
    """Text from a device or from data, cut to length, with control characters spelt out instead of obeyed."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: longest + 1])
    return shown if len(shown) <= longest else shown[: longest - 1] + "…"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(printable(name, 64) for name in names[:most]) + rest


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    for unit, size, until in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 48)):
        if seconds < size * until:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds / 86400:.1f} days"


def moment(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(unix_time))


def filled_columns(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """The headers under which some row has something to say."""
    headers = dict.fromkeys(header for row in rows for header in row)
    return [header for header in headers if any(row.get(header) for row in rows)]


def text_table(rows: Sequence[Mapping[str, str]], *, words: Container[str]) -> Table:
    """A terminal table whose cells are never read as markup. The `words` columns align left, and figures right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    headers = filled_columns(rows)
    for header in headers:
        table.add_column(Text(printable(header)), justify="left" if header in words else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(row.get(header, ""))) for header in headers))
    return table


def output_console() -> Console:
    """Standard output. Into a pipe, a row stays on one line."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 500
    return console
