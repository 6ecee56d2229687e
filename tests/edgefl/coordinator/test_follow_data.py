"""The first devices decide nothing for good: the classes and the scaling follow those that come later."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import edgefl
from edgefl.fleet.descriptions import Introduce
from tests.support.toy import keep_away

STATES = {"idle": ([0, 0], [0.05, 0.01]), "run": ([1400, 12], [10, 0.2]), "slip": ([1500, 11], [10, 0.2])}
NEAR = {"idle": ([3, 0], 0.5), "run": ([0, 3], 0.5), "slip": ([-3, -3], 0.5)}


def readings(states, names, seed, count=60):
    y = np.repeat(names, count)
    random = np.random.default_rng(seed)
    return np.float32([random.normal(*states[name]) for name in y]), y


def run_with_latecomer(folder, monkeypatch, first, late, *overrides, founders=1):
    """The device "late" joins after round 2."""
    x, y = (np.concatenate(parts) for parts in zip(first, late, strict=True))
    groups = [*np.resize(["first", "second", "third"][:founders], len(first[0])), *["late"] * len(late[0])]
    np.savez(folder / "data.npz", x=x, y=y, group=groups)
    job = {"rounds": 20, "model": {"source": "linear"}, "data": {"source": str(folder / "data.npz")}}
    job |= {"split": {"kind": "group"}, "training": {"learning_rate": 0.5, "epochs": 3}}
    held, read = dict.fromkeys(groups, first[1]) | {"late": late[1]}, Introduce.read
    if y.dtype.kind == "U":  # a simulated device knows every class of the data set, and a real one only its own
        monkeypatch.setattr(Introduce, "read", lambda *given: replace(read(*given), classes=tuple(set(held[given[1]]))))
    with monkeypatch.context() as patch:
        keep_away(patch, "late")
        options = {"workers": 1, "report": False, "on_round": lambda line: line["round"] == 2 and patch.undo()}
        return edgefl.simulate(job, out=folder / "run", overrides=overrides, **options).folder


def census(run):
    return json.loads((run / "fleet.json").read_text())


def scores(run, x):
    return onnxruntime.InferenceSession(run / "model.onnx").run(None, {"x": x})[0]


def accuracy(run, x, y):
    return np.mean(np.array(census(run)["classes"])[scores(run, x).argmax(axis=1)] == y)


@pytest.mark.parametrize("keys", [(), ("objective.balance=true",), ("strategy.name=scaffold",)])
@pytest.mark.parametrize("late", [["run", "slip"], ["slip"]])
def test_a_late_devices_class_joins_a_job_with_an_end(tmp_path, monkeypatch, caplog, late, keys):
    run = run_with_latecomer(tmp_path, monkeypatch, readings(NEAR, ["idle", "run"], 0), readings(NEAR, late, 1), *keys)
    assert accuracy(run, *readings(NEAR, list(NEAR), 2)) > 0.97
    assert census(run)["classes"] == ["idle", "run", "slip"]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    "keys",
    [
        ("strategy.name=fedconcat", "strategy.clusters=1", "strategy.head_rounds=3", "model.source=mlp", "rounds=6"),
        ("strategy.name=fedconcat", "strategy.clusters=1", "strategy.head_rounds=9", "model.source=mlp", "rounds=1"),
        ("strategy.name=sharing", "strategy.shared=shared.npz", "strategy.device_share=0.1"),
        ("privacy.secure_aggregation=true",),
    ],
    ids=str,
)
def test_classes_also_join_a_model_that_is_masked_or_made_in_stages(tmp_path, monkeypatch, keys):
    monkeypatch.chdir(tmp_path)
    np.savez("shared.npz", **dict(zip("xy", readings(NEAR, ["idle", "run"], 3), strict=True)))
    first, late = readings(NEAR, ["idle", "run"], 0), readings(NEAR, list(NEAR), 1)
    run = run_with_latecomer(tmp_path, monkeypatch, first, late, *keys, founders=3)
    assert accuracy(run, *readings(NEAR, list(NEAR), 2)) > 0.95


@pytest.mark.parametrize("name", ["alone", "protonorm", "ifca"])
def test_classes_join_a_fleet_of_personal_models_and_what_was_learnt_stays(tmp_path, monkeypatch, name):
    first, late = readings(NEAR, ["idle", "run"], 0), readings(NEAR, ["run", "slip"], 1)
    keys = f"strategy.name={name}", "model.source=mlp", "rounds=5", "training.learning_rate=0.01"
    run = run_with_latecomer(tmp_path, monkeypatch, first, late, *keys)
    assert census(run)["classes"] == ["idle", "run", "slip"]
    summary = json.loads((run / "summary.json").read_text())
    assert summary["measured_on"] == 2 and summary["metrics"]["accuracy"] > 0.95
    lines = map(json.loads, (run / "devices.jsonl").read_text().splitlines())
    losses = [line["loss"] for line in lines if line["device"] == "first" and line.get("loss")]
    assert name != "alone" or max(losses[2:]) < losses[0]


def test_the_scaling_follows_a_late_device_whose_machine_runs(tmp_path, monkeypatch):
    first, late = readings(STATES, ["idle"], 0), readings(STATES, list(STATES), 1)
    run = run_with_latecomer(
        tmp_path, monkeypatch, first, late, 'data.classes=["idle","run","slip"]', "rounds=60", "training.optimizer=adam"
    )
    np.testing.assert_allclose(census(run)["deviation"], np.concatenate([first[0], late[0]]).std(axis=0), rtol=0.05)
    assert accuracy(run, *readings(STATES, list(STATES), 2)) > 0.95


def test_a_moderate_change_of_scale_keeps_what_was_learnt(tmp_path, monkeypatch):
    wide = {name: (10 * np.array(centre), 5) for name, (centre, _) in NEAR.items()}
    first, late = readings(NEAR, list(NEAR), 0), readings(wide, list(NEAR), 1)
    run = run_with_latecomer(tmp_path, monkeypatch, first, late, "rounds=3", "training.learning_rate_decay=0.001")
    assert min(census(run)["deviation"]) > 10
    assert accuracy(run, *readings(wide, list(NEAR), 2)) > 0.97


def test_a_small_change_leaves_the_scaling_alone(tmp_path, monkeypatch):
    first, (x, y) = readings(NEAR, list(NEAR), 0), readings(NEAR, list(NEAR), 1)
    run = run_with_latecomer(tmp_path, monkeypatch, first, (2 * x, y), "rounds=3", "data.validation=0")
    np.testing.assert_allclose(census(run)["deviation"], first[0].std(axis=0), rtol=1e-4)


def test_the_scale_of_the_targets_follows_too(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    first, late = (np.float32(random.normal(size=(200, 2)) * width) for width in (0.01, 1))
    keys = "objective.kind=regression", "training.learning_rate=0.05"
    run = run_with_latecomer(tmp_path, monkeypatch, (first, 9 * first[:, 0]), (late, 9 * late[:, 0]), *keys)
    np.testing.assert_allclose(scores(run, late)[:, 0], 9 * late[:, 0], atol=0.2)


def test_a_late_device_with_a_code_for_no_reading_is_still_refused(tmp_path, monkeypatch, caplog):
    first, (x, y) = readings(NEAR, list(NEAR), 0), readings(NEAR, list(NEAR), 1)
    x[:, 0] -= 9999
    run = run_with_latecomer(tmp_path, monkeypatch, first, (x, y), "rounds=4")
    assert "Refused late" in caplog.text
    assert max(census(run)["deviation"]) < 3
