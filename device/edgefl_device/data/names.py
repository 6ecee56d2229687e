"""Names as people type them: of columns, classes and files."""

import difflib
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

OFFSET = re.compile(r" \(offset (-?\d+(?:\.\d+)?(?:e[-+]?\d\d?)?)\)")  # see offsets.py
RATE = r"sampl(e|ing)_?(rate|freq(uency)?)(_?hz)?|rate_?hz|fs(_?hz)?|odr"  # plainly of sampling, in any format
_UNIT = r"([ _]?[(\[]?(s|secs?|seconds|ms|millis|us|μs|ns|utc|iso)[)\]]?)"
_TIME = re.compile(rf"((unix|epoch|date|up)[ _]?)?time([ _]?stamp)?{_UNIT}?|t{_UNIT}|date|millis|micros")
_GATEWAY_TIME = re.compile(r"ts|_time|@timestamp|date[/-]time|last_(seen|changed|updated)|(received|created)_at")


def tidy(name: str) -> str:
    """The name without stray spaces or a terminal's colours, and with accents composed one way."""
    name = re.sub(r"\x1b\[[\d;]*m", "", name) if "\x1b" in name else name
    return " ".join(unicodedata.normalize("NFC", name).replace("\u200b", "").split())


def name_key(name: str) -> str:
    """Equal for names that differ only in case, spaces and the offset that comes off a column."""
    name = OFFSET.sub("", name) if "(offset" in name else name
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def is_time_name(name: str, *, plainly: bool = False) -> bool:
    """Whether a column is named like a clock. Unless `plainly`, the names that gateways give theirs count too."""
    return bool(_TIME.fullmatch(key := name_key(name)) or (not plainly and _GATEWAY_TIME.fullmatch(key)))


def natural_order(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sort key that puts "log-2" before "log-10"."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(pieces)], name


def stem_of(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def quoted(text: str) -> str:
    """A user's text, short and printable enough for a message."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:60])
    return f'"{shown}…"' if len(text) > 60 else f'"{shown}"'


def listed(names: Collection[str], limit: int = 12) -> str:
    shown = ", ".join(map(quoted, list(names)[:limit]))
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence to append that offers the nearest known name, if any is near."""
    by_key = {name_key(other): other for other in known}
    nearest = difflib.get_close_matches(name_key(name), by_key, n=1)
    return f" Did you mean {quoted(by_key[nearest[0]])}?" if nearest else ""
