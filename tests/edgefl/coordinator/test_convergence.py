"""A named model with no `rounds` goes on while it improves."""

import logging

import numpy as np
import pytest

import edgefl
from edgefl.coordinator.store.progress import Progress
from tests.support.fleets import metrics, weights
from tests.support.stored import unpacked
from tests.support.toy import summary


class StoppedError(Exception):
    pass


def noisy_line(count, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 4)).astype(np.float32)
    return x, x[:, 0] + random.normal(0, 0.7, count).astype(np.float32)


def run(out, *overrides, count=300, **options):
    job = {"objective": {"kind": "regression"}, "model": {"source": "linear"}, "split": {"devices": 2}}
    return edgefl.simulate(
        job, out=out, data=noisy_line(count), overrides=overrides, workers=1, report=False, **options
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(tmp_path_factory.mktemp("open-ended")).folder


def test_it_stops_by_itself_and_keeps_the_model_that_validated_best(finished):
    found, errors = summary(finished), [line["metrics"]["rmse"] for line in metrics(finished)]
    assert (found["strategy"], found["still_improving"]) == ("soap", False)
    assert 200 <= found["rounds"] < 300
    assert found["model_round"] == found["best_round"] < found["rounds"]
    assert errors[-1] == pytest.approx(min(errors), rel=1e-5)
    assert errors[-1] < errors[-2] < 0.9


def test_it_ends_alike_after_a_stop_and_stays_ended(finished, tmp_path):
    def stop(line):
        if line["round"] == 90:
            raise StoppedError

    with pytest.raises(StoppedError):
        run(tmp_path, on_round=stop)
    assert run(tmp_path).rounds == run(tmp_path).rounds == summary(finished)["rounds"]
    np.testing.assert_array_equal(weights(tmp_path), weights(finished))


def test_a_stored_run_that_had_stopped_improving_ends_where_it_meant_to(tmp_path):
    stored = unpacked("stopping-3", tmp_path) / "run"
    before = metrics(stored)
    assert (len(before), run(stored).rounds) == (90, 200) and metrics(stored)[:90] == before
    assert metrics(stored)[90]["metrics"]["rmse"] == pytest.approx(before[-1]["metrics"]["rmse"], rel=0.1)


def test_a_network_with_a_set_length_does_not_learn_the_noise_in_its_targets(tmp_path):
    random = np.random.default_rng(0)
    x = np.float32(random.normal(size=(400, 1)) + random.normal(size=(400, 100)))
    y = np.float32(x.mean(axis=1) + random.normal(0, 0.5, 400))
    job = {"rounds": 30, "objective": {"kind": "regression"}, "model": {"source": "mlp"}, "split": {"devices": 2}}
    result = edgefl.simulate(job, out=tmp_path, data=(x, y), workers=1, report=False)
    assert result.metrics["rmse"] < 0.65  # the noise alone gives 0.5


@pytest.mark.parametrize("keys", [[], ["training.learning_rate=0.02"], ["data.validation=0"]])
def test_a_run_that_is_cut_off_while_it_improves_says_so(tmp_path, caplog, keys):
    caplog.set_level(logging.INFO, "edgefl")
    assert summary(run(tmp_path, "rounds=3", *keys, count=2000).folder)["still_improving"]
    assert "still improving" in caplog.text


def test_a_job_with_a_training_key_has_ten_rounds_of_fedavg(tmp_path):
    found = summary(run(tmp_path, "training.learning_rate=0").folder)
    assert (found["strategy"], found["rounds"], found["model_round"], found["still_improving"]) == (
        "fedavg",
        10,
        10,
        False,
    )


def test_a_loss_that_creeps_toward_nothing_stalls_and_one_that_then_jumps_starts_again():
    progress = Progress(0, {})
    for round_ in range(1, 200):
        progress = progress.after(round_, {"a": [500, 0.0, 0.1 / round_]})
    assert progress.has_stalled(199)
    assert not progress.after(200, {"a": [500, 0.3, 1.0]}).has_stalled(200)
