"""Labels that last less than a window."""

import json
from itertools import groupby

import numpy as np
import pytest

import edgefl
from edgefl_device.data import ReaderSettings, read_samples
from tests.support.messages import from_growing_log, from_topic


def log_of(labels, times=None):
    cells = zip(times or range(len(labels)), labels, strict=True)
    return "t,row,label\n" + "".join(f"{t},{row},{label.strip('.')}\n" for row, (t, label) in enumerate(cells))


def keys(**given):
    return ReaderSettings(time="t", features=("row",), min_samples=1, **given)


def windows(samples):
    firsts = samples.batch(slice(None))[:, 0, 0].astype(int).tolist()
    return sorted(zip(firsts, ([*samples.classes, ""][label] for label in samples.labels), strict=True))


def read(folder, labels, times=None, labelled=True, **given):
    (folder / "log.csv").write_text(log_of(labels, times))
    return windows(read_samples(folder / "log.csv", keys(**given), labelled=labelled))


@pytest.mark.parametrize(
    ("labels", "stride", "events"),
    [
        ("ooooooooXXoooooo", 6, [6]),
        ("oooooooooooXXoooooo", 6, [8]),  # the stride would cut it in two
        ("ooooooooXXoooooo", 1, [5, 6, 7]),
        ("ooooooooXXoooooo", 10**30, [5]),
        ("ooooooooXXpppppp", 6, [6]),
        ("........XX......", 6, [6]),  # only the events have labels
        ("oooooooXoXoooooo", 6, [6]),  # a burst
        ("oooooooXoYoooooo", 6, []),
        ("oooooooo..oooooo", 6, []),
        ("XXooooooooooooXX", 6, []),  # the log has only their edges
    ],
)
def test_the_windows_that_hold_an_event_take_its_label(tmp_path, labels, stride, events):
    found = read(tmp_path, labels, window=6, stride=stride)
    assert [start for start, label in found if len(set(labels[start : start + 6])) > 1] == events
    assert all(label == ("X" if start in events else labels[start]) for start, label in found)


def test_no_events_window_crosses_a_gap(tmp_path):
    assert read(tmp_path, "ooooooooXXoooooo", [*range(11), *range(50, 55)], window=6) == [(0, "o")]


def test_predict_scores_a_window_by_the_event_in_it(tmp_path):
    found = read(tmp_path, "ooooooooXXoooooppp", labelled=False, window=6)
    assert found == [(0, "o"), (6, "X"), (12, "")]


def random_labels(seed):
    random = np.random.default_rng(seed)
    return "".join("opX."[random.integers(4)] * random.choice([1, 2, 3, 5, 9, 14, 23]) for _ in range(60))


@pytest.mark.parametrize(("seed", "stride"), list(enumerate([1, 3, 8, 11])))
def test_every_source_gives_each_event_that_stands_alone_a_window(tmp_path, seed, stride):
    labels, settings = random_labels(seed), keys(window=8, stride=stride)
    found, text = read(tmp_path, labels, window=8, stride=stride), log_of(labels)
    runs = [(label, len(list(rows))) for label, rows in groupby(labels)]
    firsts = np.cumsum([0, *(length for _, length in runs)])
    alone = [
        (firsts[at], firsts[at + 1], label)
        for at, (label, length) in enumerate(runs[1:-1], 1)
        if label != "." and length < 7 and min(runs[at - 1][1], runs[at + 1][1]) >= 8
    ]
    assert alone and all(any(end - 8 < s < first and name == label for s, name in found) for first, end, label in alone)
    assert windows(from_growing_log(tmp_path, text.encode(), settings, 41)) == found
    assert windows(from_topic(tmp_path, text.splitlines(), settings, step=5)) == found


def test_a_default_job_learns_a_knock(tmp_path):
    for seed, name in enumerate(("train", "test")):
        random, labels = np.random.default_rng(seed), []
        for _ in range(60):
            labels += ["idle"] * random.integers(70, 140) + ["knock"] * random.integers(3, 9)
        signal = random.normal(size=len(labels)) * np.where(np.array(labels) == "knock", 12, 1)
        (tmp_path / f"{name}.csv").write_text("x,label\n" + "".join(map("{:.3f},{}\n".format, signal, labels)))
    (tmp_path / "job.toml").write_text(
        '[data]\nsource = "train.csv"\ntest = "test.csv"\nwindow = 32\n[split]\ndevices = 2'
    )
    edgefl.simulate(tmp_path / "job.toml", out=tmp_path / "run", workers=1, report=False)
    classes = json.loads((tmp_path / "run" / "summary.json").read_text())["by_output"]
    assert classes["knock"]["recall"] > 0.9 and classes["idle"]["recall"] > 0.9
