import json
import threading
from contextlib import nullcontext, suppress
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from edgefl.commands.join import watching
from edgefl.commands.predict import following
from edgefl.commands.predict.results import Results
from edgefl_device.data import ReaderSettings, from_arrays
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.data.sources.topics import Topic
from edgefl_device.storage.alarms import AlarmBook

SCORES = np.float32([9] * 2 + [0] * 8 + [9] * 2 + [0] * 8)[:, None]
CALM = "." * 10


class Killed(BaseException):
    pass


@pytest.mark.parametrize("survived", range(4))
def test_a_kill_between_the_book_and_the_outbox_loses_no_message(tmp_path, monkeypatch, survived):
    samples = from_arrays(np.float32(np.random.default_rng(0).normal(size=(20, 3, 4))), np.zeros(20, int))
    file = SimpleNamespace(keeps_apart=True, causes=lambda _: None)
    model = SimpleNamespace(file=file, reader=ReaderSettings(objective="anomaly"))
    book, outbox = AlarmBook(tmp_path / "alarms.sqlite"), []
    (tmp_path / "watch").mkdir()
    (tmp_path / "watch/begun").touch()

    def live(results, lasts):
        def save(_):
            if unsaved and len(outbox) + len(unsaved) > lasts:
                raise Killed
            outbox.extend(map(json.loads, unsaved))
            unsaved.clear()

        output = SimpleNamespace(send_alarm=(unsaved := []).append, send=save)
        monkeypatch.setattr(watching, "published", lambda *_, **__: nullcontext(output))
        monkeypatch.setattr(watching, "follow", lambda *_: (one for one in [results]))
        (over := threading.Event()).set()
        with suppress(Killed):
            topic = Topic.parse("mqtt://127.0.0.1/alarms")
            watching.Watcher("a", tmp_path, "log.csv", (), lambda _: None, book, topic, lambda: True)._watch(over)

    for lasts in (survived, 99):
        live(Results(model, samples, SCORES, backlog=True), lasts)
    live((), 99)  # after a clean end, nothing is repeated
    raised = [json.loads(record)["id"] for _, record in reversed(book.untold(9))]
    assert [(one["id"], one["open"]) for one in outbox] == list(product(raised, [True, False])) and len(raised) == 2


class Logger:
    """A log that is rotated under one name, and a device whose detector alarms when the sensor sticks at zero."""

    def __init__(self, folder, monkeypatch, clock, followed):
        self.path, self._state, self._clock, self._days = folder / "logs/log.csv", folder / "state", clock, 0
        self._data = self.path if followed == "file" else self.path.parent
        self._state.mkdir()
        self.path.parent.mkdir()
        monkeypatch.setattr("edgefl_device.data.live.feed._TAKEN_SECONDS", 0)
        self._book = AlarmBook(self._state / "alarms.sqlite")
        reader = ReaderSettings(objective="anomaly", features=("a",), time="time" * bool(clock), window=2, shape=(1, 2))
        file = SimpleNamespace(keeps_apart=True, causes=lambda _: None, scores=self._scores)
        model = SimpleNamespace(file=file, reader=reader, classes=())
        monkeypatch.setattr(following, "NewestModel", lambda *_, **__: SimpleNamespace(current=lambda: model))
        self.rotate()
        self.watch()

    @staticmethod
    def _scores(samples):
        return np.float32(9 * ~samples.batch(slice(None)).any(axis=2))

    def _feed(self, state):
        return file_feed(self._data, labelled=False, state=state)

    def rotate(self):
        if self._days:
            self.path.rename(self.path.with_name(f"log{self._days}.csv"))
        self._days, self._row = self._days + 1, 0
        self.path.write_text("time,a\n" if self._clock else "a\n")
        self.write(CALM)

    def write(self, story):
        with self.path.open("a") as file:
            for mark in story:
                for _ in range(2):
                    self._row += 1
                    time = f"{self._row + 1000 * self._days * (self._clock == 'goes on')}," * bool(self._clock)
                    file.write(f"{time}{0 if mark == '!' else self._days + self._row / 1000}\n")

    def watch(self, *, saves_its_place=True):
        """From the device's start until it has caught up. Returns the windows of each alarm so far."""
        looks = iter([False] * (3 if saves_its_place else 0))
        watcher = watching.Watcher("a", self._state, str(self._data), (), self._feed, self._book, None, lambda: True)
        watcher._watch(SimpleNamespace(is_set=lambda: next(looks, True)))
        return [json.loads(record)["windows"] for _, record in reversed(self._book.untold(99))]


@pytest.fixture(params=list(product(["", "starts again", "goes on"], ["file", "folder"])), ids=str)
def logger(request, tmp_path, monkeypatch):
    return Logger(tmp_path, monkeypatch, *request.param)


@pytest.mark.parametrize("saves_its_place", [True, False])
def test_a_log_that_is_rotated_during_an_outage_loses_and_doubles_no_alarm(logger, saves_its_place):
    logger.write(f"{CALM * 2}!!!{CALM}")
    assert logger.watch(saves_its_place=saves_its_place) == [3]
    logger.rotate()
    logger.write(f"!{CALM[1:]}{CALM}!!!{CALM}")  # the second fault has the values and lines of yesterday's
    assert logger.watch() == [3, 1, 3]


@pytest.mark.parametrize("keeps_the_old_file", [True, False])
def test_nor_does_one_whose_device_stopped_during_the_fault(logger, keeps_the_old_file):
    logger.write(f"{CALM * 2}!!!")
    assert logger.watch() == [3]
    logger.rotate()
    if not keeps_the_old_file:
        logger.path.with_name("log1.csv").unlink()
    logger.write(f"!{CALM[1:]}{CALM}!!!{CALM}")
    assert logger.watch() == [3, 1, 3]


def test_a_log_that_is_replaced_by_a_longer_copy_doubles_no_alarm(logger):
    logger.write(f"!!{CALM}!!!{CALM}")
    assert logger.watch() == [2, 3]
    (copy := logger.path.with_name("copy")).write_bytes(logger.path.read_bytes())
    copy.replace(logger.path)
    logger.write(f"!{CALM}")
    assert logger.watch() == [2, 3, 1]
