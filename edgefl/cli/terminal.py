"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from edgefl_broker import log


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


class _Bar(logging.Handler):
    """A record with `progress = (done, total)` moves the bar. Others are printed above it."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        super().__init__()
        columns = (BarColumn(24), TimeRemainingColumn(compact=True), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "progress"):
            style = "yellow" if record.levelno >= logging.WARNING else None
            self._bar.console.print(
                self.format(record), style=style, markup=False, highlight=False, emoji=False, soft_wrap=True
            )
            return
        done, total = record.progress
        if not self._bar.task_ids:
            self._bar.start()
            self._bar.add_task("")
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=record.getMessage())
        if done == total:
            self.close()
            self._bar.remove_task(self._bar.task_ids[0])

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


@contextmanager
def progress_shown() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # under cron or systemd, the locale may know only ASCII
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    handler = _Bar() if sys.stderr.isatty() else logging.StreamHandler()
    handler.setFormatter(_Plain())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
