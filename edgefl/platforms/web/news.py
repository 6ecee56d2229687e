"""What the page is told about its job. Anyone who loads the page can read it, so it is only what a phone shows."""

import os
import secrets
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from edgefl.job import Job
from edgefl.platforms.web.build import Web
from edgefl.platforms.web.page import Page
from edgefl.runs.records import Record, read_record

_MOST_AWAITED = 3
_MOST_CLASSES = 200


def job_news(job: Job, run: Path, page: Page) -> Callable[[], Record]:
    """A function that gives job.json, as device/web/src/page/news.ts reads it."""
    Web.require(job)
    data, labelled = job.data, job.objective.traits.has_classes
    fixed = {
        "served": secrets.token_hex(8),
        "objective": job.objective.kind,
        "label": data.label if labelled else "",
        "others": [name for name in (data.time, data.group) if name],
        "window": data.window,
        "rate": page.rate,
    }

    def news() -> Record:
        status, fleet = _record(run / "status.json"), _record(run / "fleet.json")
        if status.get("pid") != os.getpid():  # an earlier coordinator's
            status = {}
        awaiting = sorted(status.get("awaiting", []))
        return fixed | {
            "columns": data.features or fleet.get("columns", []),
            "classes": (fleet.get("classes") or data.classes or [])[: _MOST_CLASSES * labelled],
            "state": status.get("state", "starting"),
            "round": status.get("round", 0),
            "rounds": status.get("rounds"),
            "awaiting": awaiting[:_MOST_AWAITED],
            "awaited": len(awaiting),
            "score": status.get("score", ""),
        }

    return news


def _record(path: Path) -> Record:
    """Parsed once for each time that it is written, however many phones ask."""
    try:
        about = path.stat()
    except FileNotFoundError:
        return {}
    return _parsed(path, about.st_ino, about.st_mtime_ns)


@lru_cache(maxsize=2)
def _parsed(path: Path, *version: int) -> Record:
    return read_record(path)
