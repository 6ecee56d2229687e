"""Last month's model means the same in this month's run."""

import json

import numpy as np
import pytest
import safetensors.numpy

import edgefl
from edgefl import EdgeflError

LEVELS = {"cold": 5, "hot": 40, "warm": 22}


def log(path, levels=LEVELS, columns=("temp", "hum"), count=60):
    random, lines = np.random.default_rng(0), [",".join([*columns, "label"])]
    for label, level in list(levels.items()) * count:
        cells = {"temp": random.normal(level, 1), "hum": random.normal(50, 5)}
        lines.append(",".join([*(f"{cells.get(column, 0):.2f}" for column in columns), label]))
    path.write_text("\n".join(lines) + "\n")
    return path


def train(data, out, *overrides):
    job = {"data": {"source": str(data)}, "model": {"args": {"hidden": [8]}}, "split": {"devices": 2}}
    overrides = ["training.learning_rate=0.2", "training.epochs=3", *overrides]
    return edgefl.simulate(job, out=out, overrides=overrides, workers=1, report=False)


@pytest.fixture(scope="module")
def january(tmp_path_factory):
    folder = tmp_path_factory.mktemp("january")
    assert train(log(folder / "log.csv"), folder / "run").accuracy == 1
    return folder


def continued(weights, data, out):
    return train(data, out, f"model.weights={weights}", "training.learning_rate=1e-12", "rounds=1").folder


@pytest.mark.parametrize(
    "february",
    [
        {"levels": {"hot": 40, "warm": 22}},  # another mean, and a class fewer
        {"levels": {"cold": 5, "overheat": 40, "warm": 22}},
        {"levels": LEVELS | {"boiling": 90}},
        {"columns": ("hum", "temp")},
    ],
)
def test_weights_keep_their_scaling_columns_and_classes(january, tmp_path, february):
    run = continued(january / "run", log(tmp_path / "log.csv", **february), tmp_path / "run")
    assert edgefl.predict(run, january / "log.csv") == list(LEVELS) * 60


def test_a_new_class_grows_the_head_and_is_learnt(january, tmp_path, caplog):
    data = log(tmp_path / "log.csv", LEVELS | {"boiling": 60})
    result = train(data, tmp_path / "run", f"model.weights={january / 'run/weights.safetensors'}", "rounds=15")
    assert json.loads((result.folder / "fleet.json").read_text())["classes"] == ["cold", "hot", "warm", "boiling"]
    assert result.accuracy == 1
    assert "do not know boiling" in caplog.text


def test_the_jobs_own_order_of_classes_is_matched_by_name(january, tmp_path):
    options = (f"model.weights={january / 'run'}", "training.learning_rate=0", 'data.classes=["warm","cold","hot"]')
    assert train(january / "log.csv", tmp_path, *options, "rounds=1").accuracy == 1


def test_weights_of_format_1_take_their_context_from_the_fleet_json_beside_them(january, tmp_path):
    safetensors.numpy.save_file(
        safetensors.numpy.load_file(january / "run/weights.safetensors"), tmp_path / "w.safetensors"
    )
    (tmp_path / "fleet.json").write_bytes((january / "run/fleet.json").read_bytes())
    run = continued(tmp_path / "w.safetensors", log(tmp_path / "log.csv", {"hot": 40, "warm": 22}), tmp_path / "run")
    assert edgefl.predict(run, january / "log.csv") == list(LEVELS) * 60


def test_other_columns_are_refused_by_name(january, tmp_path):
    with pytest.raises(EdgeflError, match="trained on temp, hum, and the devices have temp, volts"):
        continued(january / "run", log(tmp_path / "log.csv", columns=("temp", "volts")), tmp_path / "run")
