"""A device whose log grows, with a detector of the simplest kind: the distance from the mean of what is normal."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, Samples, TrainedSet, read_samples
from edgefl_device.data.samples import Answer
from edgefl_device.data.steps.normality import labelled_normal
from edgefl_device.storage.alarms import AlarmBook
from edgefl_device.tasks.alarms import Alarms, Window
from edgefl_device.tasks.local import LocalData
from edgefl_device.tasks.screen import Screen

WINDOW, COLUMNS = 4, ("a", "b")
SETTINGS = ReaderSettings(objective="anomaly", window=WINDOW, validation=0.2, hold_out="sample")


def detector(train, recent):
    x = np.concatenate([part.batch(slice(None)) for part in (train, recent) if part])
    mean = x.mean((0, 2), keepdims=True)
    threshold = 1.5 * np.quantile(np.square(x - mean).sum((1, 2)), 0.99)
    nodes = [
        helper.make_node("Sub", ["x", "mean"], ["miss"]),
        helper.make_node("Flatten", ["miss"], ["flat"]),
        helper.make_node("ReduceSumSquare", ["flat", "axis"], ["error"]),
        helper.make_node("Div", ["error", "threshold"], ["scores"]),
    ]
    arrays = {"mean": mean, "axis": np.array([1]), "threshold": np.array([threshold], np.float32)}
    x, scores = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", *shape])
        for name, shape in (("x", train.shape), ("scores", [1]))
    )
    graph = helper.make_graph(nodes, "", [x], [scores], [numpy_helper.from_array(v, k) for k, v in arrays.items()])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, {"objective": '"anomaly"', "columns": json.dumps(COLUMNS)})
    return model, lambda x: np.square(x - mean).sum((1, 2)) / threshold


class Device:
    """It holds its newest `keep` windows, and takes a new model after each piece of data."""

    def __init__(self, folder, keep=10**6, stride=WINDOW):
        self.folder, self.keep, self.stride, self.random = folder, keep, stride, np.random.default_rng(0)
        self.log, self.labels = np.zeros((0, 2), np.float32), np.zeros((0, 1), np.float32)
        self.restart()

    def restart(self, run=1):
        self.book = AlarmBook(self.folder / "alarms.sqlite")
        self.screen, self.trained = Screen(self.folder, run, self.book), TrainedSet(self.folder / "trained.bin", run)

    def add(self, windows, offset=0.0, label=np.nan):
        rows = self.random.normal(size=(windows * WINDOW, 2)) + offset
        self.log = np.concatenate([self.log, np.float32(rows)])[-self.keep * WINDOW :]
        self.labels = np.concatenate([self.labels, np.full((len(rows), 1), label, np.float32)])[-self.keep * WINDOW :]
        rows = np.arange(0, len(self.log) - WINDOW + 1, self.stride)
        samples = Samples(values=self.log, rows=rows, labels=np.full(len(rows), -1), classes=("anomaly",), timed=True)
        samples = replace(samples, window=WINDOW, columns=COLUMNS, answers=self.labels, target=Answer())
        self.parts = LocalData(samples, SETTINGS, 0, self.trained, self.screen).parts(samples.classes, COLUMNS)
        model, self.score = detector(*self.parts.for_threshold)
        onnx.save(model, self.folder / "model.onnx")

    def alarms(self, offset):
        return np.mean(self.score(np.random.default_rng(1).normal(size=(2000, 2, WINDOW)) + offset) > 1)


@pytest.mark.parametrize("stride", [WINDOW, 1])
@pytest.mark.parametrize("keep", [10**6, 300])
@pytest.mark.parametrize("offset", [5, 1.6], ids=["gross", "near the threshold"])
def test_a_fault_ten_times_the_history_raises_as_many_alarms_at_its_end(tmp_path, offset, keep, stride):
    device = Device(tmp_path, keep, stride)
    device.add(300)
    at_first = device.alarms(offset)
    assert at_first > 0.9 if offset == 5 else 0.2 < at_first < 0.7
    for piece in range(30):
        device.add(100, offset)
        if piece % 10 == 4:
            device.restart(run=1 + piece // 20)
    assert device.alarms(offset) > 0.8 * at_first and device.alarms(0) < 0.01
    assert "among its alarms" in device.parts.notes()[0]
    assert np.mean(device.score(device.parts.scored.batch(slice(None))) > 1) > 0.6 * at_first
    assert abs(device.parts.validation.batch(slice(None)).mean()) < 0.3

    for _ in range(4):  # it is repaired
        device.add(100)
    assert device.alarms(offset) > 0.5 * at_first and device.alarms(0) < 0.01
    assert (device.parts.train.window, device.parts.notes()) == (WINDOW, []) or keep > 300


def test_a_fault_that_filled_the_log_while_the_device_was_away_is_not_learnt(tmp_path):
    device = Device(tmp_path, keep=300)
    device.add(300)
    device.restart()
    device.add(300, 5)
    assert device.alarms(5) > 0.99 and device.alarms(0) < 0.01


@pytest.mark.parametrize("keep", [10**6, 300])
def test_slow_drift_is_followed_far_past_the_first_threshold(tmp_path, keep):
    device = Device(tmp_path, keep)
    device.add(300)
    assert device.alarms(5) > 0.99
    for offset in np.linspace(0, 6, 60):
        assert device.alarms(offset) < 0.02
        device.add(100, offset)
        assert not device.parts.notes()


def test_what_is_labelled_normal_later_is_learnt_and_then_passes_unlabelled(tmp_path):
    device = Device(tmp_path)
    device.add(300)
    device.add(200, 5)
    device.labels[-800:] = 0
    device.add(0)
    assert device.alarms(5) < 0.01
    device.add(500, 5)
    assert (len(device.parts.train), device.parts.notes()) == (800, [])


def test_what_is_labelled_a_fault_later_leaves_the_reserve_too(tmp_path):
    device = Device(tmp_path, keep=400)
    device.add(100, 5)
    (tmp_path / "model.onnx").unlink()
    device.add(300)
    device.labels[:400] = 1
    device.add(0)
    device.add(400, 5)
    assert device.alarms(5) > 0.99


def test_other_data_in_a_new_run_is_not_judged_by_the_old_model(tmp_path):
    device = Device(tmp_path, keep=300)
    device.add(300)
    old = (tmp_path / "model.onnx").read_bytes()
    device.restart(run=2)
    for _ in range(2):
        device.add(300, 50)
        assert len(device.parts.train) == 240 and device.parts.train.batch(slice(None)).min() > 40
        (tmp_path / "model.onnx").write_bytes(old)


def test_deleting_the_screen_makes_normal_what_is_held_but_not_what_comes_next(tmp_path):
    device = Device(tmp_path)
    device.add(300)
    for offset, learnt in ((5, False), (5, True)):
        held = (tmp_path / "model.onnx").read_bytes()
        shutil.rmtree(tmp_path / "screen")
        device.restart()
        device.add(0)
        (tmp_path / "model.onnx").write_bytes(held)  # no newer one has come yet
        device.add(200, offset)
        assert (device.alarms(offset) < 0.01, device.parts.notes() == []) == (learnt, learnt)


@pytest.mark.parametrize("loss", [lambda path: path.write_bytes(b"cut"), lambda path: path.unlink()])
def test_without_its_model_a_device_learns_nothing_new_during_a_fault(tmp_path, loss):
    device = Device(tmp_path)
    device.add(300)
    device.add(100, 5)
    loss(tmp_path / "model.onnx")
    device.add(100, 5)
    assert device.alarms(5) > 0.99


def parts_of(path, labels, **keys):
    path.write_text("a,label\n" + "".join(f"{row % 7 + row / 1000},{label}\n" for row, label in enumerate(labels)))
    samples = read_samples(path, settings := replace(SETTINGS, **keys))
    return LocalData(samples, settings, 0).parts(samples.classes, samples.columns)


@pytest.mark.parametrize("stride", [WINDOW, 1])
def test_no_window_with_a_labelled_row_of_a_fault_is_learnt_but_it_is_scored(tmp_path, stride):
    faults = [5, 50, 51, 195]  # the first ends no window at a stride of four
    parts = parts_of(tmp_path / "log.csv", ["fault" if row in faults else "ok" for row in range(200)], stride=stride)
    holds_one = [
        np.isin(part.rows[:, None] + np.arange(WINDOW), faults).any() for part in (parts.train, parts.validation)
    ]
    assert holds_one == [False, False] and len(parts.train) > 0.7 * 200 / stride
    assert parts.scored.targets(slice(None)).sum() == 1


@pytest.mark.parametrize("normal", [(), ("ok",)])
def test_a_row_in_no_interval_is_scored_as_normal_but_nobody_has_marked_it_so(tmp_path, normal):
    (tmp_path / "log.csv").write_text("t,a\n" + "".join(f"{row},{row % 7}\n" for row in range(12)))
    (tmp_path / "labels.csv").write_text("start,end,label\n0,3,fault\n4,7,ok\n")
    samples = read_samples(tmp_path / "log.csv", replace(SETTINGS, time="t", labels="labels.csv", normal=normal))
    assert samples.targets(slice(None))[:, 0].tolist() == [1, 0, 0]
    assert labelled_normal(samples).tolist() == [False, True, False]


def test_only_a_detector_has_no_use_for_the_windows_across_the_cut(tmp_path):
    parts = parts_of(tmp_path / "log.csv", ["ok"] * 200, stride=1, objective="classification")
    assert np.concatenate([parts.train.rows, parts.between.rows, parts.validation.rows]).tolist() == list(range(197))
    assert parts_of(tmp_path / "log.csv", ["ok"] * 200, stride=1).between is None


def test_a_log_of_faults_alone_is_refused(tmp_path):
    with pytest.raises(EdgeflError, match="no normal sample"):
        parts_of(tmp_path / "log.csv", ["fault"] * 100)


def test_an_alarm_that_is_called_normal_is_learnt_at_once_and_hides_no_fault(tmp_path):
    device = Device(tmp_path)
    device.add(300)
    device.add(40, offset=8)
    alarming = replace(device.parts.train, values=device.log, rows=np.arange(300, 340) * WINDOW)
    (alarm,) = Alarms(device.book, "a").see(alarming, [Window("", 9, {}, True)] * 40, 1, 1)
    device.book.label(alarm.id, "normal")
    device.add(0)
    assert set(alarming.rows) <= set(device.parts.train.rows) and device.alarms(5) > 0.99
