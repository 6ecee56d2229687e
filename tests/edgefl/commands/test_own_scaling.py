"""With data.normalize = "device", data is judged by its device's scaling, never by its own or the fleet's."""

import shutil

import numpy as np
import onnx
import pytest

import edgefl
from edgefl.commands.predict import predict_table
from edgefl_broker.errors import EdgeflError

LEVELS = {"pump a": 100, "pump b": 400}


def write(path, level, rows, hot=0):
    noise = np.random.default_rng([level, rows]).normal(size=(rows, 3))
    values = level + noise[:, :1] * [1, 2] + 0.1 * noise[:, 1:] + [hot, 0]
    label = "fault" if hot else "normal"
    path.parent.mkdir(exist_ok=True)
    path.write_text("temperature,current,label\n" + "".join(f"{a},{b},{label}\n" for a, b in values))
    return path


def simulate(folder, test):
    for name, level in LEVELS.items():
        write(folder / f"logs/{name}.csv", level, 300)
    job = {
        "rounds": 2,
        "objective": {"kind": "anomaly"},
        "model": {"source": "autoencoder"},
        "data": {"source": str(folder / "logs"), "test": str(test), "normalize": "device"},
        "split": {"kind": "files"},
        "training": {"learning_rate": 0.1},
        "fleet": {"publish_every": 1},
    }
    return edgefl.simulate(job, out=folder / "run", workers=1, report=False)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pumps")
    write(folder / "faults/pump a.csv", 100, 40, hot=30)
    write(folder / "faults/pump b.csv", 400, 50)
    return simulate(folder, folder / "faults")


def test_a_test_log_that_is_faulty_throughout_is_judged_by_its_devices_scaling(result):
    assert result.metrics["recall"] == 1 and result.metrics["false_alarm_rate"] < 0.1
    assert "on the test set" in str(result) and f"Model:  {result.folder / 'models'}" in str(result)


def test_a_test_set_of_no_device_is_not_scored(tmp_path):
    result = simulate(tmp_path, write(tmp_path / "other.csv", 100, 40, hot=30))
    assert "on the validation parts" in str(result) and "The test set was not scored" in str(result)


def test_a_devices_model_raises_the_alarm_and_names_its_cause_wherever_it_lies(result, tmp_path):
    hot = write(tmp_path / "hot.csv", 100, 20, hot=30)
    rows = predict_table(result.folder, hot, device="pump-a")
    assert {(row.prediction, next(iter(row.cause))) for row in rows} == {("anomaly", "temperature")}
    assert sum(rows[0].cause.values()) == pytest.approx(1)
    shutil.copytree(result.folder, tmp_path / "run")
    shutil.copy(result.folder / "models/pump-a.onnx", tmp_path / "run/model.onnx")
    assert predict_table(tmp_path / "run", hot) == rows


def test_the_fleets_model_asks_which_device_wherever_it_lies(result, tmp_path):
    with pytest.raises(EdgeflError, match='Add --device with one of "pump-a", "pump-b"'):
        edgefl.predict(result.folder, "unread.csv")
    with pytest.raises(EdgeflError, match='no model of the device "pump-c"'):
        edgefl.predict(result.folder, "unread.csv", device="pump-c")
    copy = shutil.copy(result.folder / "model.onnx", tmp_path / "copy.onnx")
    for path in (copy, result.folder / "best", result.folder / "published/round-1"):
        with pytest.raises(EdgeflError, match="needs the scaling of the device"):
            edgefl.predict(path, "unread.csv")


def test_files_of_format_1_are_told_apart_by_what_lies_beside_them(result, tmp_path):
    shutil.copytree(result.folder, run := tmp_path / "run")
    for file in run.rglob("*.onnx"):
        model = onnx.load(file)
        kept = {entry.key: entry.value for entry in model.metadata_props if entry.key not in ("format", "lacks")}
        onnx.helper.set_model_props(model, kept)
        onnx.save(model, file)
    hot = write(tmp_path / "hot.csv", 100, 20, hot=30)
    assert set(edgefl.predict(run, hot, device="pump-a")) == {"anomaly"}
    for path in (run, run / "best"):
        with pytest.raises(EdgeflError, match="needs the scaling of the device"):
            edgefl.predict(path, hot)
