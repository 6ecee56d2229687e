import numpy as np
import pytest

from edgefl.job import load_job
from edgefl.job.data import DataTable
from edgefl.simulation.datasets import load_source
from edgefl.simulation.partition import partition
from edgefl.strategies import Strategy
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import hold_out
from tests.support.official import write_idx


@pytest.fixture
def load(tmp_path):
    def load(*, parts=False, **keys):
        return load_source(DataTable.model_validate(keys, context={"folder": tmp_path}), parts=parts)

    return load


def names(samples):
    return [samples.classes[label] for label in samples.labels]


def test_test_file_takes_the_columns_and_classes_of_the_training_data(tmp_path, load, caplog):
    (tmp_path / "train.csv").write_text("a,b,label\n1,2,off\n3,4,on\n")
    (tmp_path / "other.csv").write_text("b,a,label\n20,10,ON\n40,30,fault\n")
    train, test = load(source="train.csv", test="other.csv")
    assert test.classes == train.classes == ("off", "on")
    assert (names(test), test.batch(slice(None)).tolist()) == (["on"], [[10, 20]])
    assert "1 test samples of the class 'fault'" in caplog.text


def test_sources_own_test_part_is_the_default_and_false_turns_it_off(tmp_path, load):
    np.savez(tmp_path / "d.npz", x_train=np.ones((3, 2)), y_train=[0, 1, 2], x_test=np.ones((1, 2)), y_test=[2])
    write_idx(tmp_path / "idx")
    for source, expected in (("d.npz", ["2"]), ("idx", ["1", "3"])):
        assert names(load(source=source)[1]) == expected
        assert load(source=source, test=False)[1] is None


@pytest.mark.parametrize("keys", [{}, {"test": "parts/test.npz"}, {"test": "copy.npz"}])
def test_test_file_among_the_devices_files_is_never_trained_on(tmp_path, load, keys):
    (tmp_path / "parts").mkdir()
    np.savez(tmp_path / "copy", x=np.ones((2, 1)), y=[0, 1])
    for value, name in enumerate(["a", "test", "z"]):
        np.savez(tmp_path / "parts" / name, x=np.full((2, 1), value), y=[0, 1])
    train, test = load(source="parts", parts=True, **keys)
    assert (train.batch(slice(None)).ravel().tolist(), test.batch(slice(None)).ravel().tolist()) == (
        [0, 0, 2, 2],
        [1, 1],
    )
    with pytest.raises(EdgeflError, match="would train on its test data"):
        load(source="parts", **keys)


def test_job_may_choose_the_classes_and_shape_of_named_data(load):
    train, test = load(source="digits", classes=[7, 1], shape=[1, 8, 8])
    assert train.classes == test.classes == ("7", "1")
    assert train.shape == test.shape == (1, 8, 8)
    assert len(train) + len(test) == 179 + 182  # the sevens and the ones


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({}, "names no data"),
        ({"source": "Fashion_MNIST"}, 'Did you mean "fashion-mnist"'),
        ({"source": "digits", "parts": True}, "no file for each device"),
        ({"source": "idx", "shape": [5, 4]}, r"has \[1, 4, 5\]"),
        ({"source": "idx", "test": "flat.npz"}, "test samples have the shape"),
        ({"source": "idx", "classes": ["cat", "dog"]}, "None of the training data's classes"),
    ],
)
def test_mistake_is_explained(tmp_path, load, keys, reason):
    write_idx(tmp_path / "idx")
    np.savez(tmp_path / "flat.npz", x=np.ones((2, 3)), y=[0, 1])
    with pytest.raises(EdgeflError, match=reason):
        load(**keys)


def write_log(path, rows):
    noise = np.random.default_rng(0).normal(size=2000)
    path.write_text("x,label\n" + "".join(f"{noise[row]},{row // 100 % 2}\n" for row in rows))


@pytest.mark.parametrize("keys", [{}, {"window": 10}])
@pytest.mark.parametrize(("tested", "warned"), [(range(700, 1100), True), (range(1000, 1400), False)])
def test_test_data_that_is_training_data_too_is_named(load, tmp_path, caplog, keys, tested, warned):
    write_log(tmp_path / "train.csv", range(1000))
    write_log(tmp_path / "test.csv", tested)
    _, test = load(source="train.csv", test="test.csv", **keys)
    assert ("is in the training data too" in caplog.text) == bool(test.notes) == warned


def test_no_device_of_a_split_trains_on_rows_that_another_validates_on(tmp_path):
    write_log(tmp_path / "log.csv", range(2000))
    job = load_job({"data": {"source": str(tmp_path / "log.csv"), "window": 30, "stride": 1}})
    dealt = partition(job, Strategy())
    parts = [hold_out(dealt.train.subset(own), 0.2, 0, "sample") for own in dealt.split.devices.values()]
    trained, validated = (
        np.concatenate([part.batch(slice(None)) for part in side]) for side in zip(*parts, strict=True)
    )
    assert len(validated) == 0.2 * len(dealt.train) and not np.isin(validated, trained).any()


def test_run_to_failure_logs_are_dealt_some_engines_to_a_device(tmp_path):
    (tmp_path / "runs.txt").write_text("".join(f"{unit} {cycle} 0.5 \n" for unit in range(1, 12) for cycle in range(3)))
    data = {"source": str(tmp_path / "runs.txt"), "header": ["unit", "cycle", "x"], "group": "unit", "time": "cycle"}
    split = {"kind": "group", "groups_per_device": 5}
    job = load_job({"objective": {"kind": "regression"}, "data": data | {"time_left": True}, "split": split})
    dealt = partition(job, Strategy())
    assert [own.tolist() for own in dealt.split.devices.values()] == [[*range(15)], [*range(15, 30)], [30, 31, 32]]
    dealt = partition(load_job(job, ["split.kind=shards", "split.devices=3", "split.shards_per_device=1"]), Strategy())
    means = [dealt.train.targets(own).mean() for own in dealt.split.devices.values()]
    assert sorted(np.round(means)) == [0, 1, 2]
