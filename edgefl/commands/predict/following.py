"""`predict --follow`: results as the data arrives, from whichever model is the newest."""

import time
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from edgefl.commands.predict.models import NewestModel, settings_for
from edgefl.commands.predict.results import Results, fitted, scored
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import gist
from edgefl_device.data import ReaderSettings
from edgefl_device.data.folders import chosen_part
from edgefl_device.data.live.feed import Feed
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.data.live.topic_watch import inherit_contexts, listening_feed, recorded_feed
from edgefl_device.data.sources.topics import Topic, is_topic

_LOOK_SECONDS, _REPORT_SECONDS = 2.0, 60.0
_KEPT = 10_000  # of a topic's readings, which wait on disk until they are scored
_CONNECTING_SECONDS = 2.0  # in which a new link has no problem yet


def follow(
    run: Path, data: str, overrides: Sequence[str] = (), state: Path | None = None, source: Feed | None = None
) -> Generator[Results | tuple[()], None, None]:
    """Never ends. It yields several times a second, with or without rows.

    With a `state` folder, it goes on from where it last stood, give or take a second. A `source` is read in
    place of `data`.
    """
    ReaderSettings().overridden(overrides)
    if not is_topic(data) and not Path(data).exists():
        raise EdgeflError(f"{data} does not exist.")
    newest = NewestModel(run, compiles=source is None)  # a device compiles as it trains, if it may
    if (model := newest.current()) is None:
        log.info("Waiting for a model in %s", newest.path)
    while model is None:
        time.sleep(0.1)
        yield ()
        model = newest.current()

    with nullcontext(source) if source else _feed(run, data, state) as feed:
        connecting = _CONNECTING_SECONDS * is_topic(data)
        settled, reported, due, first = None, gist(()), time.monotonic() + connecting, True
        while True:
            if (model := newest.current() or model) is not settled:
                settled, settings = model, replace(settings_for(model, data, overrides).forgiving(), labels="")
            for samples in feed.take(settings):
                yield replace(scored(model, fitted(model, samples, settings, data)), backlog=first)
            first = False
            yield ()
            if time.monotonic() >= due:
                said, due = gist(news := feed.news()), time.monotonic() + _LOOK_SECONDS
                if news and said != reported and not source:
                    log.warning("%s.", "; ".join(note.rstrip(".") for note in news))
                    reported, due = said, time.monotonic() + _REPORT_SECONDS


def _feed(run: Path, data: str, state: Path | None) -> AbstractContextManager[Feed]:
    if is_topic(data) and state:
        inherit_contexts(Topic.parse(data), run, state)
        return recorded_feed(Topic.parse(data), None, state, _KEPT, labelled=False)
    if is_topic(data):
        return listening_feed(Topic.parse(data), run)
    return nullcontext(file_feed(chosen_part(Path(data), "test"), labelled=False, state=state))
