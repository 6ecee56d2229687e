"""Tables: CSV, TSV and JSON Lines, plain or gzipped."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.faults import noting
from edgefl_device.data.logs import Log
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.tables.cells import ENCODING_CURE, starts_as_number
from edgefl_device.data.tables.table import Table
from edgefl_device.data.tables.text import read_head

__all__ = ["Table", "holds_table", "opened", "read_log"]


def read_log(path: Path, settings: ReaderSettings, *, labelled: bool) -> Log:
    with opened(path, settings) as file:
        head = read_head(path, file)
        table = Table(path, head, settings, labelled=labelled)
        log = table.read(chain(head, _within_limit(path, file, settings) if path.suffix.lower() == ".gz" else file))
    table.check(log)
    return log


def holds_table(path: Path, settings: ReaderSettings, *, labelled: bool) -> bool:
    """Whether a file of no known kind begins as a table of this job."""
    try:
        with noting(aloud=False), opened(path, settings, limited=False) as file:
            table = Table(path, read_head(path, file), settings, labelled=labelled)
    except EdgeflError:
        return False
    rows, column = table.text.first_rows, table.rows.layout.features[0]
    return 2 * sum(column < len(row) and starts_as_number(row[column]) for row in rows) >= max(len(rows) - 3, 1)


@contextmanager
def opened(path: Path, settings: ReaderSettings, *, limited: bool = True) -> Iterator[TextIO]:
    """Undecodable bytes are refused in the cells that hold them, where the row and column are known."""
    if limited:
        settings.check_size(path, path.stat().st_size)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=settings.encoding, errors="replace", newline="") as file:
            yield file
    except UnicodeError as error:
        raise EdgeflError(f"{path} is not {settings.encoding} text. {ENCODING_CURE}") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise EdgeflError(f"{path} is cut short, damaged or no gzip file. Unpack what is left with zcat.") from error


def _within_limit(path: Path, file: TextIO, settings: ReaderSettings) -> Iterator[str]:
    """The lines of a packed file, whose size shows only as it is read."""
    size, limit = 0, settings.max_megabytes * 1_000_000
    while line := file.readline(limit - size + 1):
        if (size := size + len(line)) > limit:
            settings.check_size(path, size)
        yield line
