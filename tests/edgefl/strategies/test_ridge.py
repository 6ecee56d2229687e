import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from sklearn.linear_model import Ridge

import edgefl
from edgefl.strategies.ridge.solver import choose
from edgefl_device.objectives.feature_sums import FeatureSums
from tests.support.frozen import assert_pooled, scores, state_of
from tests.support.logs import machine_log
from tests.support.toy import net, summary


def waves(count, seed=0):
    """Three classes that differ only in their frequency."""
    random, y = np.random.default_rng(seed), np.arange(count) % 3
    phase = np.arange(40) * (0.3 + 0.25 * y[:, None, None]) + random.uniform(0, 7, (count, 2, 1))
    return np.float32(np.sin(phase) + random.normal(0, 0.3, phase.shape)), y


def run(folder, *overrides, model=None, **arrays):
    if arrays:
        np.savez(folder / "data.npz", **arrays)
    keys = {"data": {"source": str(folder / "data.npz" if arrays else folder / "logs")}}
    keys["model"] = {} if model else {"args": {"features": 120}}
    out = folder / f"run-{len(list(folder.iterdir()))}"
    return edgefl.simulate(keys, out=out, overrides=overrides, model=model, workers=1, report=False)


def logs(folder, count=3, **options):
    (folder / "logs").mkdir()
    return [machine_log(folder / "logs" / f"m{seed}.csv", seed=seed, **options) for seed in range(count)]


@pytest.mark.parametrize(
    "split",
    [
        ["split.devices=1"],
        ["split.kind=classes", "split.classes_per_device=1", "split.devices=3"],
        ["split.devices=70", "split.min_summed=1"],
    ],
)
def test_any_split_gives_the_pooled_model_in_one_round(tmp_path, split):
    x, y = waves(420)
    result = run(tmp_path, *split, x=x, y=y)
    assert_pooled(result.folder, x, np.eye(3)[y])
    assert result.rounds == 1 and "filters" in summary(result.folder)["details"]["blocks"]
    unseen, labels = waves(200, seed=1)
    assert np.mean(scores(result.folder / "model.onnx", unseen).argmax(axis=1) == labels) > 0.97


def test_overlapping_windows_across_the_validation_cut_are_learnt_too(tmp_path):
    tables = [np.loadtxt(path, delimiter=",", skiprows=1, dtype=np.float32) for path in logs(tmp_path)]
    keys = "objective.kind=regression", 'data.target=["u", "v"]', "data.ignore=label", "data.window=10", "data.stride=1"
    folder = run(tmp_path, *keys, "split.kind=files").folder
    x = np.concatenate([np.lib.stride_tricks.sliding_window_view(rows[:, :3], 10, axis=0) for rows in tables])
    mean, deviation = state_of(folder).schema.target_scale
    assert_pooled(folder, x, (np.concatenate([rows[9:, 3:5] for rows in tables]) - mean) / deviation)


def test_a_forecast_beats_the_last_value_and_its_file_agrees_with_its_test(tmp_path):
    rows = np.loadtxt(logs(tmp_path, rows=300)[0], delimiter=",", skiprows=1)
    keys = "objective.kind=forecast", "data.target=b", 'data.features=["a", "b"]', "data.window=12", "data.horizon=3"
    result = run(tmp_path, *keys, "data.stride=1", "split.kind=files")
    assert result.metrics["rmse"] < 0.1 < 0.5 < result.metrics["trivial_rmse"]
    np.testing.assert_allclose(
        scores(result.folder / "model.onnx", rows[None, :12, :2].swapaxes(1, 2))[0], rows[12:15, 1], atol=0.25
    )


def test_the_validation_score_is_of_a_model_that_has_not_seen_those_samples(tmp_path):
    random = np.random.default_rng(0)
    result = run(
        tmp_path,
        "split.devices=2",
        "model.args.features=1000",
        x=random.normal(size=(500, 300)),
        y=random.integers(2, size=500),
    )
    assert 0.35 < result.accuracy < 0.65


def test_a_named_model_keeps_its_layers_and_gets_a_solved_head(tmp_path):
    random = np.random.default_rng(0)
    y = np.arange(150) % 3
    x = np.float32(3 * np.eye(5)[y] + random.normal(0, 0.3, (150, 5)))
    folder = run(tmp_path, "strategy.name=ridge", "split.devices=2", "data.normalize=false", model=net, x=x, y=y).folder
    assert_pooled(folder, x, np.eye(3)[y])
    (module := net()).load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"))
    np.testing.assert_allclose(module(torch.tensor(x)).detach(), scores(folder / "model.onnx", x), atol=1e-3)


def test_a_device_that_differs_gets_a_personal_model_and_each_is_told_its_gain(tmp_path):
    random = np.random.default_rng(0)
    x, group = np.float32(random.normal(size=(1500, 12))), np.repeat(["a", "b", "odd", "small"], [580, 580, 300, 40])
    y = (x.sum(axis=1) > 0) ^ (group == "odd")
    result = run(tmp_path, "split.kind=group", x=x, y=y.astype(int), group=group)
    gains = summary(result.folder)["details"]["gains"]
    assert gains["odd"]["model"] == "personal" and gains["odd"]["fleet"] < 0.3 < 0.85 < gains["odd"]["kept"]
    assert gains["small"]["gain"] == pytest.approx(gains["small"]["kept"] - gains["small"]["alone"], abs=1e-3)
    own, fleet = (
        scores(result.folder / name, x[group == "odd"]).argmax(axis=1) for name in ("models/odd.onnx", "model.onnx")
    )
    assert np.mean(own == y[group == "odd"]) > 0.9 > 0.3 > np.mean(fleet == y[group == "odd"])
    assert "odd" in str(result)


def test_a_device_of_one_class_gains_nothing_and_still_knows_the_others(tmp_path):
    x, y = waves(300)
    folder = run(tmp_path, "split.kind=group", x=x, y=y, group=y).folder
    assert {(own["model"], own["alone"], own["gain"] <= 0) for own in summary(folder)["details"]["gains"].values()} == {
        ("fleet", 1, True)
    }
    assert not (folder / "models").exists()


def test_a_personal_model_forgets_no_class_that_its_device_lacks(tmp_path):
    random, y = np.random.default_rng(0), np.concatenate([np.arange(900) % 3, np.arange(300) % 2])
    x, group = (
        np.float32(4 * np.eye(3)[y] + random.normal(0, 0.5, (1200, 3))),
        np.repeat(["all", "swapped"], [900, 300]),
    )
    folder = run(tmp_path, "split.kind=group", x=x, y=np.where(group == "swapped", 1 - y, y), group=group).folder
    predicted = scores(folder / "models" / "swapped.onnx", x[:900]).argmax(axis=1)
    assert np.mean(predicted == np.array([1, 0, 2])[y[:900]]) > 0.97


@pytest.mark.parametrize("file", ["models/m1.onnx", "model.onnx"])
def test_a_gross_fault_raises_the_alarm_and_names_its_channel(tmp_path, file):
    logs(tmp_path, rows=500)
    keys = (
        "objective.kind=anomaly",
        'data.features=["a", "b", "c"]',
        "data.window=12",
        "data.stride=1",
        "split.kind=files",
    )
    model = onnxruntime.InferenceSession(run(tmp_path, *keys).folder / file)
    rows = np.loadtxt(
        machine_log(tmp_path / "later.csv", rows=900, seed=1), delimiter=",", skiprows=1, dtype=np.float32
    )
    normal = np.lib.stride_tricks.sliding_window_view(rows[500:, :3], 12, axis=0).copy()
    assert np.mean(model.run(None, {"x": normal})[0] > 1) < 0.02
    noise = np.random.default_rng(0).normal(0, 3, normal[:, 0].shape)
    for channel in range(3):
        own = normal[:, channel]
        for faulty in (own + 20, own + 20 * (np.arange(12) == 3), own + noise, 0 * own + own[:, :1]):
            x = normal.copy()
            x[:, channel] = faulty
            score, cause = model.run(["scores", "cause"], {"x": x})
            assert np.mean((score[:, 0] > 1) & (cause.argmax(axis=1) == channel)) > 0.9
            np.testing.assert_allclose(cause.sum(axis=1), 1, rtol=1e-5)


def test_a_detector_finds_a_broken_relation_and_never_learns_from_its_test(tmp_path):
    logs(tmp_path, rows=600, faults=slice(480, 560))
    keys = (
        "objective.kind=anomaly",
        'data.features=["a", "b", "c"]',
        "data.window=6",
        "data.stride=1",
        "data.train_rows=400",
    )
    result = run(tmp_path, *keys, "data.label=label", "split.kind=files")
    assert result.metrics["f1"] > 0.85 and summary(result.folder)["details"]["samples"] == 3 * 395
    assert all(own["kept"] > 0.85 for own in summary(result.folder)["details"]["gains"].values())


def test_a_detector_works_on_a_named_models_features(tmp_path):
    logs(tmp_path, rows=300)
    keys = "objective.kind=anomaly", 'data.features=["a", "b", "c"]', "split.kind=files", "strategy.name=ridge"
    folder = run(tmp_path, *keys, model=net).folder
    assert scores(folder / "models" / "m0.onnx", [[0, 7, -3], [9, -20, 4]])[:, 0].round().clip(max=2).tolist() == [0, 2]


def test_held_out_samples_overrule_a_block_that_only_learns_by_heart():
    random = np.random.default_rng(0)
    plain = random.normal(size=(120, 3))
    y = plain[:, :1] + random.normal(0, 0.5, (120, 1))
    features = np.float32(np.hstack([plain, random.normal(size=(120, 150))])).repeat(10, axis=0)  # as windows overlap
    total, rest = (FeatureSums.of(features[:end], y.repeat(10, axis=0)[:end]) for end in (1200, 900))
    spans = {"plain": slice(0, 3), "layer": slice(3, 153)}
    assert choose(total, spans).blocks == ("plain", "layer")
    assert choose(total, spans, rest=rest, independent=False).blocks == ("plain",)


def test_the_penalty_is_the_best_on_the_held_out_samples():
    random = np.random.default_rng(0)
    f = np.float32(random.normal(size=(300, 80)))
    y = f @ random.normal(0, 0.1, (80, 1)) + random.normal(size=(300, 1))
    choice = choose(
        FeatureSums.of(f, y), {"plain": slice(0, 80)}, rest=FeatureSums.of(f[:150], y[:150]), independent=False
    )
    z = f / f[:150].std(axis=0)

    def error(penalty):
        return np.mean(np.square(Ridge(penalty).fit(z[:150], y[:150, 0]).predict(z[150:]) - y[150:, 0]))

    assert error(choice.penalty) == pytest.approx(choice.error * y.var(), rel=1e-3)
    assert error(choice.penalty) < 1.01 * min(map(error, np.geomspace(1, 1e4, 30)))


@pytest.mark.parametrize("key", ["data.flip=true", "objective.balance=true", "strategy.aggregate=median"])
def test_keys_for_gradients_are_refused_by_name(tmp_path, key):
    with pytest.raises(edgefl.EdgeflError, match=key.partition(".")[0]):
        run(tmp_path, "strategy.name=ridge", key, x=np.zeros((9, 2)), y=np.arange(9) % 2)


def test_a_job_that_names_only_its_data_runs_without_torch(tmp_path):
    x, y = waves(60)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    call = "edgefl.simulate({'data': {'source': 'data.npz'}, 'split': {'devices': 2}}, out='run', workers=1)"
    script = f"import edgefl, sys; {call}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == 0
