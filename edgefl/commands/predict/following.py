"""`predict --follow`: results as the data arrives, from whichever model is the newest."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from edgefl.commands.predict.models import NewestModel, settings_for
from edgefl.commands.predict.results import Row, fitted, scored
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings
from edgefl_device.live.arrivals import Arrivals, FileArrivals, TopicArrivals
from edgefl_device.live.topics import Topic, is_topic

log = logging.getLogger("edgefl")

_REPORT_SECONDS = 60.0


def follow(run: Path, data: str, overrides: Sequence[str] = ()) -> Iterator[Iterable[Row]]:
    """Never ends. It yields several times a second, with or without rows."""
    ReaderSettings().overridden(overrides)
    if not is_topic(data) and not Path(data).exists():
        raise EdgeflError(f"{data} does not exist.")
    newest = NewestModel(run)
    if (model := newest.current()) is None:
        log.info("Waiting for a model in %s", newest.path)
    while model is None:
        time.sleep(0.1)
        yield ()
        model = newest.current()

    arrivals: Arrivals = TopicArrivals(Topic.parse(data), run) if is_topic(data) else FileArrivals(Path(data))
    with closing(arrivals):
        settled, reported, due = None, "", 0.0
        while True:
            arrivals.wait()
            if (model := newest.current() or model) is not settled:
                settled, settings = model, _forgiving(settings_for(model, data, overrides))
            for samples in arrivals.take(settings):
                yield scored(model, fitted(model, samples, settings, data)).rows()
            yield ()
            if time.monotonic() >= due and (failure := arrivals.failure()) not in ("", reported):
                log.warning("%s.", failure)
                reported, due = failure, time.monotonic() + _REPORT_SECONDS


def _forgiving(settings: ReaderSettings) -> ReaderSettings:
    """One bad row must not end the watch. Labels play no part, so neither does a change of label."""
    missing = "drop" if settings.missing == "error" else settings.missing
    return replace(settings, missing=missing, labels="", window_label="last" if settings.window else "")
