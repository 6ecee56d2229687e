from dataclasses import replace

import numpy as np
import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, from_arrays, hold_out, read_samples, relabel, write_npz
from edgefl_device.objectives.statistics import target_sums

NAN = np.nan
ALL = slice(None)


@pytest.fixture
def read(tmp_path):
    def read(text, *, labelled=True, part="train", **keys):
        (tmp_path / "log.csv").write_text(text)
        return read_samples(tmp_path / "log.csv", ReaderSettings(**keys), labelled=labelled, part=part)

    return read


def same(samples, expected):
    np.testing.assert_array_equal(samples.targets(ALL), np.float32(expected))


def test_regression_takes_its_targets_from_a_windows_last_row(read):
    text = "a,x,b,label\n1,10,-1,on\n2,20,-2,off\n3,30,-3,on\n"
    samples = read(text, objective="regression", target=("b", "a"), window=2, stride=1)
    assert (samples.columns, samples.classes) == (("x",), ("b", "a"))
    same(samples, [[-2, 2], [-3, 3]])
    same(relabel(samples, ("A", "B"))[0], [[2, -2], [3, -3]])
    with pytest.raises(EdgeflError, match=r'targets are "b", "a", not "c"'):
        relabel(samples, ("c",))


def test_missing_target_is_never_made_up(read, caplog):
    text, keys = "x,y\n1,10\n2,\n3,30\n", {"objective": "regression", "target": ("y",)}
    with pytest.raises(EdgeflError, match='row 3: "y" is empty'):
        read(text, missing="error", **keys)
    for missing in ("auto", "drop", "fill"):
        caplog.clear()
        same(read(text, missing=missing, **keys), [[10], [30]])
        assert "left out 1 of 3 samples, which have no target" in caplog.text
    same(read(text, labelled=False, **keys), [[10], [NAN], [30]])
    same(read("x\n1\n", labelled=False, **keys), [[NAN]])


def test_time_left_runs_to_the_end_of_each_group(read):
    text = "unit,cycle,x\n1,1,0\n1,2,0\n1,3,0\n1,4,0\n2,10,0\n2,11,0\n"
    keys = {"objective": "regression", "time_left": True, "time": "cycle", "group": "unit"}
    same(read(text, **keys), [[3], [2], [1], [0], [1], [0]])
    same(read(text, window=2, stride=1, max_time_left=1.5, **keys), [[1.5], [1], [0], [0]])
    assert np.isnan(read(text, labelled=False, **keys).targets(ALL)).all()


FORECAST = {"objective": "forecast", "target": ("b", "a"), "time": "t", "window": 2, "stride": 1, "horizon": 2}
SERIES = "t,a,b\n0,0,10\n1,1,11\n2,2,NA\n3,3,13\n4,4,14\n50,5,15\n51,6,16\n52,7,17\n"


def test_forecast_fills_its_inputs_but_not_its_targets_and_never_crosses_a_gap(read):
    samples = read(SERIES, missing="fill", **FORECAST)
    assert samples.classes == ("b+1", "a+1", "b+2", "a+2")
    assert samples.batch(ALL).tolist() == [[[0, 1], [10, 11]], [[1, 2], [11, 11]]]
    same(samples, [[NAN, 2, 13, 3], [13, 3, 14, 4]])
    assert target_sums(samples).tolist() == [[1, 2, 2, 2], [2, 2, 5, 4], [4, 2, 13, 8]]
    scored = read(SERIES, missing="fill", labelled=False, **FORECAST)
    same(scored.subset(np.arange(2, 6)), [[14, 4, NAN, NAN], [NAN] * 4, [17, 7, NAN, NAN], [NAN] * 4])
    assert (scored.lines[scored.last_rows()].tolist(), scored.times[scored.last_rows()][-1]) == (
        [3, 4, 5, 6, 8, 9],
        "52",
    )


def test_forecast_of_a_column_that_is_no_feature_is_refused(read):
    with pytest.raises(EdgeflError, match=r'"b" \(data\.target\) is not among the features'):
        read(SERIES, features=("a",), **FORECAST)


COUNTING = "t,a,b\n" + "".join(f"{row},{row},{row}\n" for row in range(100))


@pytest.mark.parametrize("test_from", [80, 0.8])
def test_no_row_is_a_target_in_two_parts(read, test_from):
    train, test = (read(COUNTING, test_from=test_from, part=part, **FORECAST) for part in ("train", "test"))
    assert (train.targets(ALL).max(), test.targets(ALL).min(), test.targets(ALL).max()) == (79, 80, 99)
    early, late = hold_out(train, 0.2, 0, "sample")
    assert early.targets(ALL).max() < late.batch(ALL).min()
    assert len(read(COUNTING, test_from=test_from, labelled=False, **FORECAST)) == 99


def test_train_rows_learns_from_the_first_rows_and_scores_every_later_one(read):
    samples = read(COUNTING, objective="anomaly", time="t", features=("a",), window=10, stride=1, train_rows=40)
    train, validation = hold_out(samples, 0.2, 0, "sample")
    assert (train.batch(ALL).max(), validation.batch(ALL)[:, 0, -1].tolist()) == (39, list(range(40, 100)))


@pytest.mark.parametrize(
    ("labels", "keys"),
    [(("0.0", "1.0"), {}), (("False", "True"), {}), (("OK", "bearing"), {}), (("1", "-1"), {"normal": ("1",)})],
)
def test_anomaly_labels_only_flag_rows(read, labels, keys):
    samples = read("x,label\n1,{0}\n2,{1}\n3,\n4,{0}\n".format(*labels), objective="anomaly", **keys)
    same(samples, [[0], [1], [NAN], [0]])
    assert (samples.classes, samples.labels.tolist()) == (("anomaly",), [-1] * 4)


def test_anomaly_needs_no_labels_and_does_not_guess_at_them(read, caplog):
    same(read("x\n1\n2\n", objective="anomaly"), [[NAN], [NAN]])
    assert not caplog.messages
    with pytest.raises(EdgeflError, match=r"data\.normal"):
        read("x,label\n1,1\n2,-1\n", objective="anomaly")
    read("x,anomaly\n1,0\n2,1\n", objective="anomaly")
    assert '"anomaly" for looking like a label' in caplog.text


@pytest.mark.parametrize(("rule", "expected"), [("last", "fooo"), ("majority", "oofo"), ("any", "fffo")])
def test_window_label(read, rule, expected):
    text = "x,label\n" + "".join(f"0,{label}\n" for label in "oof" "foo" "ffo" "ooo")  # fmt: skip
    samples = read(text, window=3, window_label=rule)
    assert "".join(samples.classes[label] for label in samples.labels) == expected


def test_class_that_is_lost_in_every_file_is_kept_for_the_score(tmp_path):
    for name, labels in {"a": "xyooo", "b": "yyyo", "c": "zz"}.items():
        (tmp_path / f"{name}.csv").write_text("x,label\n" + "".join(f"0,{label}\n" for label in labels))
    assert read_samples(tmp_path, ReaderSettings(window=3)).lost_classes == ("x", "z")


@pytest.mark.parametrize(
    "keys",
    [
        FORECAST,
        {"objective": "regression", "target": ("b",), "time": "t", "window": 3},
        {"objective": "regression", "target": ("b",), "ignore": ("t",)},
        {"objective": "anomaly", "time": "t", "window": 4, "stride": 1, "train_rows": 50, "features": ("a",)},
    ],
)
def test_split_file_gives_the_same_samples_targets_and_parts(read, tmp_path, keys):
    text = "t,a,b,label\n" + "".join(f"{row},{row**2 % 97},{row % 9},{['0', '1', ''][row % 3]}\n" for row in range(90))
    samples = read(text, **keys)
    write_npz(tmp_path / "part.npz", samples)
    again = read_samples(tmp_path / "part.npz", ReaderSettings(**keys))
    assert again.classes == samples.classes
    for ours, theirs in zip(*(hold_out(one, 0.2, 0, "sample") for one in (samples, again)), strict=True):
        assert len(ours) and ours.batch(ALL).tolist() == theirs.batch(ALL).tolist()
        same(theirs, ours.targets(ALL))
        np.testing.assert_array_equal(target_sums(ours), target_sums(theirs))


def test_arrays_for_each_objective():
    x, regression = np.arange(6.0).reshape(6, 1), ReaderSettings(objective="regression")
    same(from_arrays(x, x[:, 0] / 4, settings=regression), x / 4)
    assert from_arrays(x, np.hstack([x, x]), settings=regression).classes == ("y0", "y1")
    same(from_arrays(x, x, settings=replace(regression, window=3)), [[2], [5]])
    same(from_arrays(x, settings=ReaderSettings(objective="forecast", target=("v",), window=4, stride=1)), [[4], [5]])
    same(from_arrays(x[:2], [True, False], settings=ReaderSettings(objective="anomaly")), [[1], [0]])
    for y, message in ((None, "There is no y"), (list("abcdef"), "must hold numbers"), (x + np.inf, r"y\[0\]")):
        with pytest.raises(EdgeflError, match=message):
            from_arrays(x, y, settings=regression)
    with pytest.raises(EdgeflError, match="looks like regression"):
        from_arrays(x, x / 4)
