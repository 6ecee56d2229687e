"""The same rows give the same samples, warnings and predictions from a file, a log that grows, and a topic."""

import json
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import edgefl
from edgefl.commands.predict import results_of
from edgefl.commands.predict.following import follow
from edgefl_broker.mqtt.access import Access
from edgefl_broker.mqtt.link import Link
from edgefl_device.data import ReaderSettings, read_samples
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.data.live.topic_watch import recorded_feed
from edgefl_device.data.sources.topics import Topic
from tests.support.brokers import Mosquitto
from tests.support.fleets import small_job, until

KEYS = {"time": "t", "window": 4, "stride": 3, "missing": "drop", "ignore": ["Lap"]}
COLUMNS = ["t", "Flow", "heat", "Lap", "site", "label"]


def messy_rows():
    """With a gap in time, bad cells, a column of words, a counter, a slip in a label, and one that is brief."""
    random = np.random.default_rng(0)
    labels = np.repeat(["idle", "run", "idle.", "jam", "run", "idle"], [61, 83, 30, 2, 71, 53])
    values = np.round(random.normal((labels == "run")[:, None], 0.5, (300, 2)), 4).tolist()
    rows = [[n + 500 * (n > 100), *values[n], n % 250, "north", str(labels[n])] for n in range(300)]
    rows[40][1], rows[250][2] = "ERR", ""
    return rows


def csv_lines(rows, delimiter=",", mark="."):
    lines = [delimiter.join(str(c).replace(".", mark) if isinstance(c, float) else str(c) for c in r) for r in rows]
    return ["\ufeff" + delimiter.join(COLUMNS), *lines[:150], delimiter.join("123"), *lines[150:]]


def json_lines(rows):
    records = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
    records[7]["battery"] = 88
    return [*map(json.dumps, records[:150]), "{broken", '{"state": "online"}', *map(json.dumps, records[150:])]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-reader")
    (folder / "train.csv").write_text("\n".join(csv_lines(messy_rows())) + "\n")
    job = small_job("rounds=1", data={"source": str(folder / "train.csv"), **KEYS}, split={"devices": 1})
    return edgefl.simulate(job, out=folder / "run", workers=1, report=False).folder


def contents(samples):
    return samples.batch(slice(None)).tolist(), [samples.classes[label] for label in samples.labels], samples.columns


def refreshed(feed, settings):
    try:
        return contents(feed.refresh(settings))
    except NoSamplesError:
        return None


def warnings(notes, source):
    return [(note.code, note.amount, note.replace(str(source), "SOURCE")) for note in notes]


@pytest.mark.parametrize(
    "lines", [csv_lines(messy_rows()), csv_lines(messy_rows(), ";", ","), json_lines(messy_rows())], ids=[*",;j"]
)
def test_a_file_a_growing_log_and_a_topic_agree(lines, run, tmp_path):
    settings = replace(ReaderSettings(**KEYS), ignore=())
    (file := tmp_path / "whole.log").write_text("".join(line + "\n" for line in lines))
    samples, predictions = read_samples(file, settings), [row[:4] for row in results_of(run, file).rows()]
    assert len({note.code for note in samples.notes}) >= 4 and len(predictions) > 90

    (log := tmp_path / "growing.log").touch()
    with Mosquitto(tmp_path, "log_type all") as broker, Link(Access(broker.url), "sensor", []) as sensor:
        url = f"{broker.url}/pump/readings"
        with (
            recorded_feed(Topic.parse(url), None, tmp_path / "state", 0) as recorded,
            closing(follow(run, str(log))) as log_followed,
            closing(follow(run, url)) as topic_followed,
        ):
            feeds = {log: file_feed(log), "pump/readings": recorded}
            followed = {log_followed: [], topic_followed: []}

            def caught_up():
                for following, rows in followed.items():
                    rows += [row[:4] for row in next(following)]
                held = [refreshed(feed, settings) for feed in feeds.values()]
                return held == [contents(samples)] * 2 and min(map(len, followed.values())) >= len(predictions)

            caught_up()
            until(lambda: broker.log.read_text().count("Sending SUBACK") == 2 and not sensor.problem)
            for start, end in pairwise([0, 9, 10, 31, 140, 151, 152, 220, 221, len(lines)]):
                with log.open("a") as growing:
                    growing.writelines(line + "\n" for line in lines[start:end])
                for line in lines[start:end]:
                    sensor.publish("pump/readings", line.encode())
                caught_up()
            until(caught_up)
            for source, feed in feeds.items():
                assert warnings(feed.notes(), source) == warnings(samples.notes, file)
    for rows in followed.values():
        assert [row[:3] for row in rows] == [row[:3] for row in predictions]
        np.testing.assert_allclose([row[3] for row in rows], [row[3] for row in predictions], rtol=1e-5)
