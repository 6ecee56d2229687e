"""A run's .jsonl files, which hold each counted round once."""

import json
import mmap
from pathlib import Path

from edgefl_device.support.files import write_atomically


def cut_after(path: Path, last: int) -> int:
    """Drop lines of later rounds, and whatever is not a whole line at the end. Returns the last round that is left."""
    with path.open("a+b") as file:
        end, found = file.tell(), 0
        if end:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                while (
                    end
                    and not 0 < (found := _round_of(data[(start := data.rfind(b"\n", 0, end - 1) + 1) : end])) <= last
                ):
                    end = start
        file.truncate(end)
    return found if end else 0


def cut_before(path: Path, first: int) -> None:
    with path.open("rb") as lines:
        kept = b"".join(line for line in lines if _round_of(line) >= first)
    write_atomically(path, kept)


def _round_of(line: bytes) -> int:
    try:
        return int(json.loads(line)["round"]) if line.endswith(b"\n") else 0
    except (ValueError, TypeError, KeyError):
        return 0
