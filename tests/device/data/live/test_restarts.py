"""A device that is killed at random points ends with the samples of one that never was."""

import gzip
import json
import os
from itertools import count

import numpy as np
import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_samples
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.data.live.topic_watch import stored_feed
from edgefl_device.data.sources.base import Message
from edgefl_device.data.sources.store import MessageStore

HEADER = "t,a,b,unit,label\n"
KEYS = [
    {},
    {"keep": 150},
    {"window": 5, "stride": 3, "keep": 300},
    {"window": 4, "stride": 3, "group": "unit", "window_label": "last", "keep": 300},
    {"window": 5, "stride": 2, "objective": "forecast", "horizon": 2, "target": ("b",), "keep": 200},
]


def settings_of(keys):
    return ReaderSettings(**{"time": "t", "features": ("a", "b"), "missing": "drop", "min_samples": 1} | keys)


def contents(samples):
    names = [samples.classes[label] if label >= 0 else "" for label in samples.labels]
    targets = samples.targets(slice(None)) if samples.answers is not None else np.zeros((len(samples), 0))
    return list(zip(map(bytes, samples.batch(slice(None))), names, map(bytes, targets), strict=True))


def lines(random):
    """Without end. The class "rare" is only at the start, and one line in a hundred is bad."""
    label = "rare"
    for t in count():
        if t > 60 and random.random() < 0.02:
            label = random.choice(["idle", "run"])
        a = "oops" if t > 10 and random.random() < 0.01 else f"{random.normal():.4f}"
        yield f"{t},{a},{random.normal():.4f},{t % 2},{label}\n"


class Device:
    """`kill` drops its feed without a word, so that only what it had saved counts."""

    def __init__(self, open_feed, settings):
        self._open, self._settings, self._feed = open_feed, settings, None

    def kill(self):
        self._feed = None

    def look(self):
        self._feed.poll() if self._feed else self.round()

    def round(self):
        self._feed = self._feed or self._open()
        try:
            return contents(self._feed.refresh(self._settings))
        except NoSamplesError:
            return []

    def live_through(self, random):
        draw = random.random()
        self.kill() if draw < 0.25 else self.round() if draw < 0.45 else self.look() if self._feed else None


def rotate(log, how, stamps):
    """As logrotate does, with `delaycompress`."""
    for number in range(9, 0, -1):
        for suffix in ("", ".gz"):
            if (old := log.with_name(f"{log.name}.{number}{suffix}")).exists():
                older = log.with_name(f"{log.name}.{number + 1}.gz")
                older.write_bytes(old.read_bytes() if suffix else gzip.compress(old.read_bytes()))
                os.utime(older, ns=(0, old.stat().st_mtime_ns))
                old.unlink()
    first = log.with_name(f"{log.name}.1")
    log.rename(first) if how == "rename" else first.write_bytes(log.read_bytes())
    os.utime(first, ns=(0, next(stamps)))


@pytest.mark.parametrize(("seed", "keys"), list(enumerate(KEYS)), ids=str)
def test_a_rotated_log(tmp_path, keys, seed):
    random, log, settings = np.random.default_rng(seed), tmp_path / "log.csv", settings_of(keys)
    rows, stamps = lines(random), count(10**18, 10**9)
    log.write_text(HEADER + "".join(next(rows) for _ in range(30)))
    steady = Device(lambda: file_feed(log), settings)
    killed = Device(lambda: file_feed(log, state=tmp_path / "state"), settings)
    steady.round(), killed.round()
    for _ in range(40):
        if random.random() < 0.2:
            rotate(log, random.choice(["rename", "copy"]), stamps)
            log.write_text(HEADER * (seed % 2))
        with log.open("a") as file:
            file.writelines(next(rows) for _ in range(random.integers(10, 50)))
        steady.look(), killed.live_through(random)
    assert killed.round() == (expected := steady.round()) and len(expected) >= 100
    assert "rare" in {name for _, name, _ in expected} or "objective" in keys


@pytest.mark.parametrize(("seed", "keys"), list(enumerate(KEYS)), ids=str)
def test_a_topic_whose_store_drops_its_oldest_messages(tmp_path, keys, seed):
    random, settings = np.random.default_rng(seed), settings_of(keys)
    rows, stores = lines(random), [MessageStore(tmp_path / name) for name in ("steady", "killed")]
    steady, killed = (Device(lambda store=store: stored_feed("pump", store, None), settings) for store in stores)
    for step in range(40):
        texts = ["".join(next(rows) for _ in range(random.integers(1, 4))) for _ in range(random.integers(5, 25))]
        for store in stores:
            store.append(Message("pump", 0, step, text.encode()) for text in [HEADER] * (not step) + texts)
        steady.round(), killed.live_through(random) if step else killed.round()
    assert killed.round() == (expected := steady.round()) and len(expected) >= 100
    assert "rare" in {name for _, name, _ in expected} or "objective" in keys
    assert (stores[1].first_number > 1) == ("keep" in keys)


@pytest.mark.parametrize("keys", KEYS[1:3], ids=str)
def test_a_folder_of_daily_logs(tmp_path, keys):
    random, folder, settings = np.random.default_rng(0), tmp_path / "logs", settings_of(keys)
    rows, day = lines(random), 0
    folder.mkdir()
    steady = Device(lambda: file_feed(folder), settings)
    killed = Device(lambda: file_feed(folder, state=tmp_path / "state"), settings)
    for step in range(30):
        day += random.random() < 0.2
        with (log := folder / f"day-{day}.csv").open("a") as file:
            file.writelines([HEADER] * (not file.tell()) + [next(rows) for _ in range(random.integers(20, 50))])
        os.utime(log, (step, step))
        steady.look(), killed.live_through(random)
    assert killed.round() == (expected := steady.round()) and "rare" in {name for _, name, _ in expected}


def test_late_labels_change_only_their_own_windows_and_outlast_the_store(tmp_path):
    readings, labels = MessageStore(tmp_path / "readings"), MessageStore(tmp_path / "labels")
    settings = ReaderSettings(time="t", window=7, keep=400, min_samples=1)
    device = Device(lambda: stored_feed("pump", readings, labels), settings)
    for start in range(0, 1500, 100):
        rows = (json.dumps({"t": t, "a": t}).encode() for t in range(start, start + 100))
        readings.append(Message("pump", 0, start, row) for row in rows)
        labels.append([Message("labels", 0, start, b"%d,%d,%s" % (start, start + 99, b"ok" if start else b"rare"))])
        held = device.round()
        if start % 300 == 0:
            device.kill()
    starts = {"rare": [], "ok": []}
    for values, name, _ in held:
        starts[name].append(int(np.frombuffer(values, np.float32)[0]))
    assert readings.first_number > 800 and starts["rare"] == list(range(0, 94, 7))
    assert starts["ok"] == list(range(100, 1494, 7))[-len(starts["ok"]) :] and len(starts["ok"]) >= 57


def rows(start, stop, label="x"):
    return "".join(f"{n},{n}.25,{n % 7}.5,0,{label}\n" for n in range(start, stop))


def test_samples_outlast_a_file_that_is_deleted_while_the_device_is_off_and_the_gap_is_told(tmp_path):
    (log := tmp_path / "log.csv").write_text(HEADER + rows(0, 50))
    file_feed(log, state=tmp_path / "state").refresh(settings := settings_of({}))
    log.write_text(HEADER + rows(60, 90))
    samples = file_feed(log, state=tmp_path / "state").refresh(settings)
    assert samples.batch(slice(None))[:, 0].astype(int).tolist() == [*range(50), *range(60, 90)]
    assert "began anew while this device was off" in samples.notes[0]


@pytest.mark.parametrize("restarted", [False, True])
def test_labels_corrected_in_place_are_seen_and_earlier_files_stay(tmp_path, restarted):
    (log := tmp_path / "log.csv").write_text(HEADER + rows(0, 50, "w"))
    device = Device(lambda: file_feed(log, state=tmp_path / "state"), settings_of({}))
    device.round()
    log.write_text(HEADER + rows(50, 600) + rows(600, 700, "y") + rows(700, 1200))
    device.round()
    device.kill() if restarted else None
    with log.open("r+") as file:
        file.write(HEADER + rows(50, 600) + rows(600, 700, "z") + rows(700, 1201))
    assert "".join(name for _, name, _ in device.round()) == "w" * 50 + "x" * 550 + "z" * 100 + "x" * 501


def test_a_file_of_intervals_also_labels_what_has_been_rotated_away(tmp_path):
    (log := tmp_path / "log.csv").write_text(HEADER + rows(0, 50, ""))
    (intervals := tmp_path / "labels.csv").write_text("start,end,label\n0,19,x\n")
    device = Device(lambda: file_feed(log, state=tmp_path / "state"), settings_of({"labels": "labels.csv"}))
    assert len(device.round()) == 20
    for start, stamps in ((50, count(10**18)), (80, count(2 * 10**18))):
        rotate(log, "rename", stamps)
        log.write_text(HEADER + rows(start, start + 30, ""))
        device.kill()
        assert len(device.round()) == 20
    intervals.write_text("start,end,label\n0,19,x\n40,99,y\n")
    assert "".join(name for _, name, _ in device.round()) == "x" * 20 + "y" * 60


@pytest.mark.parametrize("case", ["the clock starts again", "few values, truncated", "few values, no clock"])
def test_a_rotation_is_not_taken_for_an_edit(tmp_path, case):
    random, log = np.random.default_rng(0), tmp_path / "log.csv"
    feed, settings = file_feed(log), settings_of({"time": "", "ignore": ("t",)} if "no clock" in case else {})
    for start in (0, 0 if "again" in case else 100):
        if log.exists() and "truncated" not in case:
            log.rename(tmp_path / "log.csv.1")
        log.write_text(HEADER + "".join(f"{start + n},{random.integers(2) * bool(n)},1,0,x\n" for n in range(100)))
        samples = feed.refresh(settings)
    assert len(samples) == 200


def test_a_new_run_or_other_keys_read_the_file_afresh(tmp_path):
    (log := tmp_path / "log.csv").write_text(HEADER + rows(0, 50))
    feed, settings = file_feed(log, state=tmp_path / "state"), settings_of({})
    feed.refresh(settings)
    log.write_text(HEADER + rows(100, 120))
    assert len(feed.refresh(settings)) == 70
    assert len(file_feed(log, state=tmp_path / "state").refresh(settings_of({"seed": 3}))) == 70
    feed.begin(2, endless=False)
    assert contents(feed.refresh(settings)) == contents(read_samples(log, settings))


def test_rows_come_back_when_keep_is_raised(tmp_path):
    (log := tmp_path / "log.csv").write_text(HEADER + rows(0, 500))
    held = [len(file_feed(log, state=tmp_path).refresh(settings_of({"keep": keep}))) for keep in (200, 100, 0)]
    assert held == [200, 100, 500]


def test_a_save_that_was_cut_short_or_damaged_costs_nothing(tmp_path):
    (log := tmp_path / "log.csv").write_text(HEADER + rows(0, 50))
    feed, settings = file_feed(log, state=tmp_path / "state"), settings_of({})
    feed.refresh(settings)
    log.write_text(HEADER + rows(0, 80))
    expected, saved = contents(feed.refresh(settings)), (path := tmp_path / "state/samples.bin").read_bytes()
    for at in np.random.default_rng(0).integers(8, len(saved), 20):
        for damaged in (saved[:at], saved[:at] + bytes([saved[at] ^ 255]) + saved[at + 1 :]):
            path.write_bytes(damaged)
            assert contents(file_feed(log, state=path.parent).refresh(settings)) == expected
    path.write_bytes(saved[:4] + b"\2" + saved[5:])
    with pytest.raises(EdgeflError, match="later version"):
        file_feed(log, state=path.parent).refresh(settings)


@pytest.mark.parametrize("source", ["file", "topic"])
def test_a_follower_goes_on_where_it_stood_and_any_repeat_has_the_same_row(tmp_path, monkeypatch, source):
    monkeypatch.setattr("edgefl_device.data.live.feed._TAKEN_SECONDS", 0)
    random, log, store = np.random.default_rng(0), tmp_path / "log.csv", MessageStore(tmp_path / "store")
    settings, feed, seen = settings_of({"window": 4, "stride": 3, "keep": 40}), None, {}
    for start in range(0, 400, 20):
        text = HEADER * (not start) + rows(start, start + 20)
        with log.open("a") as file:
            file.write(text)
        store.append(Message("pump", 0, start, line.encode()) for line in text.splitlines())
        if feed is None or random.random() < 0.4:
            topic = stored_feed("pump", store, None, labelled=False)
            feed = file_feed(log, labelled=False, state=tmp_path) if source == "file" else topic
        given = [(piece.lines[row], piece.values[row, 0]) for piece in feed.take(settings) for row in piece.rows]
        assert len(given) <= 14 and all(seen.setdefault(value, line) == line for line, value in given)
        if len(given) > 7 or random.random() < 0.5:
            assert not feed.take(settings)
    assert seen == {n + 0.25: n + 2 for n in range(0, 397, 3)}


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_log_that_went_bad_as_it_grew_is_not_refused_after_a_restart(tmp_path, in_folder):
    (log := tmp_path / "logs" / "log.csv").parent.mkdir()
    rows, settings = lines(np.random.default_rng(0)), settings_of({"missing": "auto"})
    source = log.parent if in_folder else log
    device = Device(lambda: file_feed(source, state=tmp_path / "state"), settings)
    log.write_text(HEADER + "".join(next(rows) for _ in range(10)))
    device.round()
    with log.open("a") as file:
        file.writelines(line for _ in range(20) for line in (next(rows), "\x1b[0m boot\n"))
    expected = device.round()
    device.kill()
    assert device.round() == expected and len(expected) > 25
    with pytest.raises(EdgeflError, match=r"data\.missing"):
        file_feed(source, state=tmp_path / "another").refresh(settings)
