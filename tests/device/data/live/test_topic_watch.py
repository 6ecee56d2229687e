import json

import numpy as np
import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, hold_out, read_samples
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.live.topic_watch import stored_feed
from edgefl_device.data.sources.base import Message
from edgefl_device.data.sources.store import MessageStore, Position
from edgefl_device.data.sources.topics import Topic

ANY = ReaderSettings(min_samples=1)


def texts(store, cursor=None):
    return [message.data for block in store.read(cursor or Position()) for message in block]


def sent(payloads, arrival=0.0):
    return [Message("pump", 0, arrival, payload) for payload in payloads]


def numbered(start, stop):
    return [b"%d" % n for n in range(start, stop)]


def test_the_store_stays_bounded_and_a_reader_that_keeps_up_misses_nothing(tmp_path):
    store, cursor, read = MessageStore(tmp_path), Position(), []
    store.keep = 80
    for start in range(0, 700, 7):
        store.append(sent(numbered(start, start + 7)))
        read += texts(store, cursor)
        assert min(start + 7, 80) <= len(texts(store)) <= 100
    assert read == numbered(0, 700)
    assert texts(store)[-80:] == numbered(620, 700)


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data[:-14] + bytes(14), lambda data: b""])
def test_a_power_cut_costs_only_the_end_and_leaves_no_false_message(tmp_path, damage):
    store = MessageStore(tmp_path)
    store.keep = 80
    store.append(sent(numbered(100, 125)))
    last = max(tmp_path.iterdir())
    last.write_bytes(damage(last.read_bytes()))
    again = MessageStore(tmp_path)
    again.append(sent([b"new"]))
    *old, new = texts(again)
    assert (old, new) == (numbered(100, 100 + len(old)), b"new") and len(old) >= 20


def test_a_store_whose_folder_is_deleted_goes_on(tmp_path):
    store, cursor = MessageStore(tmp_path / "store"), Position()
    store.append(sent([b"1"]))
    texts(store, cursor)
    [path.unlink() for path in store.folder.iterdir()], store.folder.rmdir()
    store.append(sent([b"2"]))
    assert texts(store, cursor) == [b"2"]


def test_a_store_of_a_later_version_is_refused(tmp_path):
    (tmp_path / "000000000001.log").write_bytes(b"edgefl messages 4\n")
    with pytest.raises(EdgeflError, match="later edgefl"):
        MessageStore(tmp_path)


class Sensor:
    def __init__(self, folder):
        self.readings, self.labels = MessageStore(folder / "readings"), MessageStore(folder / "labels")
        self.feed = stored_feed("pump", self.readings, self.labels)

    def send(self, *messages, arrival=0.0, to=None):
        lines = [json.dumps(m).encode() if isinstance(m, dict) else m for m in messages]
        (to or self.readings).append(sent(lines, arrival))

    def held(self, settings=ANY):
        samples = self.feed.refresh(settings)
        values = samples.batch(slice(None)).reshape(len(samples), -1).tolist()
        return [(*row, samples.classes[label]) for row, label in zip(values, samples.labels, strict=True)]


def test_the_store_keeps_each_messages_topic_and_its_very_bytes(tmp_path):
    messages = [Message("a b/é%", 1, 1.5, bytes(range(256)) + b"%0A \n"), Message("", 2, 2.0, b"")]
    MessageStore(tmp_path).append(messages)
    assert next(MessageStore(tmp_path).read(Position())) == messages


def test_a_message_may_hold_several_lines_or_one_object_on_several(tmp_path):
    sensor = Sensor(tmp_path)
    sensor.send(b"a,label\r\n1,x\r\n2,x\n", b'{\n"a": 3,\n"label": "y"\n}', b'{"a": 4, "label": "y"}\n' * 2)
    assert sensor.held() == [(1, "x"), (2, "x"), (3, "y"), (4, "y"), (4, "y")]


def test_keep_counts_rows_however_many_a_message_holds(tmp_path):
    sensor, settings = Sensor(tmp_path), ReaderSettings(keep=160, header=("a", "label"))
    for start in range(0, 4000, 40):
        sensor.send(b"\n".join(b"%d,x" % n for n in range(start, start + 40)))
        sensor.held(settings)
    assert 4 <= len(texts(sensor.readings)) <= 6


def test_readings_are_found_behind_any_number_of_other_messages(tmp_path):
    sensor = Sensor(tmp_path)
    sensor.send(*[{"state": "online"}] * 500, {"a": 1, "label": "x"})
    assert sensor.held() == [(1, "x")]


def test_json_numbers_keep_their_point_among_csv_lines_with_a_comma(tmp_path):
    sensor = Sensor(tmp_path)
    sensor.send(b"a;label", b"1,5;x", {"a": 1.234, "label": "x"})
    assert sensor.held(ReaderSettings(decimal=",", min_samples=1)) == [(1.5, "x"), (pytest.approx(1.234), "x")]


def test_json_is_matched_by_name_and_bad_messages_are_counted_and_skipped(tmp_path):
    sensor = Sensor(tmp_path)
    bad = [b"{broken", b"\xff\xfe", b'1,"2', b"[]", b"hello", {"a": "n/a", "b": 1, "label": "x"}, {"a": 1e99, "b": 1}]
    sensor.send({"uptime": 5})
    with pytest.raises(NoSamplesError):
        sensor.held()
    sensor.send(*({"a": n, "b": -n, "label": "x"} for n in range(10)))
    sensor.held()
    sensor.send(*bad, {"label": 'y\n"z"', "B": 2, "a": 1.5, "note": "late"}, {"a": 7, "b": 7})
    assert sensor.held() == [*((n, -n, "x") for n in range(10)), (1.5, 2, 'y "z"')]
    assert 'Left out 8 of 20 rows. The first: pump, row 1: it has no reading of "a", "b".' in sensor.feed.notes()


def test_csv_lines_are_named_by_a_header_that_outlasts_the_store_and_a_restart(tmp_path):
    sensor, settings = Sensor(tmp_path), ReaderSettings(keep=16, min_samples=1)
    sensor.send(b"1,2,x")
    with pytest.raises(NoSamplesError, match=r"no header names.*data\.header"):
        sensor.held(settings)
    sensor.send(b"a,b,label", b"1,2,x")
    assert sensor.held(settings) == [(1, 2, "x")]
    sensor.send(b"label;b;a", b"y;4;3")
    assert sensor.held(settings) == [(1, 2, "x"), (3, 4, "y")]
    for start in range(0, 100, 10):
        sensor.held(settings)
        sensor.send(*(b"y;%d;0" % n for n in range(start, start + 10)))
    assert b"label;b;a" not in texts(sensor.readings)
    assert Sensor(tmp_path).held(settings)[-1] == (0, 99, "y")


def test_no_window_crosses_a_lost_connection_or_a_bad_message(tmp_path):
    sensor = Sensor(tmp_path)
    settings = ReaderSettings(window=3, header=("a", "label"), min_samples=1)
    sensor.send(b"0,x", b"1,x", b"2,x", b"3,x")
    sensor.held(settings)
    for message in (b"4,x", b"5,x", b"6,x", b"", b"7,x", b"8,x", b"?", b"9,x", b"10,x", b"11,x"):
        sensor.send(message)
        held = sensor.held(settings)
    assert held == [(0, 1, 2, "x"), (3, 4, 5, "x"), (9, 10, 11, "x")]


@pytest.mark.parametrize("drifting", [False, True])
def test_rows_without_times_are_held_out_as_a_files_are_unless_neighbours_would_leak(tmp_path, drifting):
    sensor, steps = Sensor(tmp_path), np.random.default_rng(0).normal(size=80)
    lines = [f"{a + 9 * (n // 40):.3f},{n // 40}" for n, a in enumerate(np.cumsum(steps) if drifting else steps)]
    (file := tmp_path / "log.csv").write_text("\n".join(["a,label", *lines]))
    sensor.send(b"a,label", *map(str.encode, lines))
    topic, same = (hold_out(all_, 0.2, 0, "sample")[1] for all_ in (sensor.feed.refresh(ANY), read_samples(file, ANY)))
    assert topic.rows.tolist() == ([*range(32, 40), *range(72, 80)] if drifting else same.rows.tolist())


def test_a_topic_outlasts_four_billion_messages(tmp_path):
    sensor, settings = Sensor(tmp_path), ReaderSettings(window=2, header=("a", "label"), min_samples=1)
    sensor.readings.next_number = 2**32 - 3
    for n in range(0, 8, 2):
        sensor.send(b"%d,x" % n, b"%d,x" % (n + 1))
        held = sensor.held(settings)
    assert held == [(n, n + 1, "x") for n in range(0, 8, 2)]


@pytest.mark.parametrize("own_times", [True, False])
def test_labels_may_come_later_as_intervals_and_a_later_one_corrects_an_earlier(tmp_path, own_times):
    sensor = Sensor(tmp_path)
    for n in range(10):
        sensor.send(
            {"a": n} | ({"time": f"1970-01-01T00:00:0{n}Z"} if own_times else {}), arrival=99 if own_times else n
        )
    with pytest.raises(NoSamplesError, match="no sample with a label"):
        sensor.held()
    first = {"start": "1970-01-01T00:00:01Z", "end": "1970-01-01T00:00:04Z", "label": "x"}
    sensor.send(first, b"soon,later,y", to=sensor.labels)
    assert sensor.held() == [(n, "x") for n in range(1, 5)]
    assert "skipped 1 labels" in " ".join(sensor.feed.notes())
    sensor.send(b"1970-01-01T00:00:04Z,1970-01-01T00:00:05Z,y", to=sensor.labels)
    assert sensor.held() == [(1, "x"), (2, "x"), (3, "x"), (4, "y"), (5, "y")]
    assert [label for _, label in sensor.held(ReaderSettings(other_label="ok"))] == ["ok", *"xxxyy"]


def test_unlabelled_readings_are_samples_for_an_anomaly_detector(tmp_path):
    sensor, settings = Sensor(tmp_path), ReaderSettings(objective="anomaly", window=4, keep=200)
    sensor.send(*({"flow": n, "nested": {"heat": 1}} for n in range(100)))
    with pytest.raises(NoSamplesError, match="25 of the 32 samples"):
        sensor.feed.refresh(settings)
    sensor.send(*({"flow": n, "nested": {"heat": 1}} for n in range(100, 400)))
    samples = sensor.feed.refresh(settings)
    assert samples.columns == ("flow", "nested.heat")
    flows = samples.batch(slice(None))[:, 0].ravel()
    assert 200 - 4 <= len(flows) <= 220 and flows[-1] >= 400 - 4 and (np.diff(flows) == 1).all()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mqtt://127.0.0.1", "names no topic"),
        ("mqtt://h/a/#/b", "whole level"),
        ("mqtt://me:secret@h/t", "login"),
    ],
)
def test_a_wrong_topic_is_explained(url, message):
    with pytest.raises(EdgeflError, match=message) as error:
        Topic.parse(url)
    assert "secret" not in str(error.value)


def test_the_fleets_login_is_not_offered_to_the_devices_own_broker(monkeypatch):
    monkeypatch.setenv("EDGEFL_USERNAME", "fleet")
    monkeypatch.setenv("EDGEFL_PASSWORD", "secret")
    assert Topic.parse("mqtt://127.0.0.1/t").access.password is None
