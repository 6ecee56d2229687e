import itertools

import pytest
import torch

import edgefl
from edgefl import EdgeflError
from tests.support.fleets import small_job
from tests.support.toy import assert_close, summary

BHERD = "strategy.name=bherd"


@pytest.fixture
def unguarded(monkeypatch):
    monkeypatch.setattr("edgefl_device.tasks.train._FURTHEST", 1e9)


def herded(steps, keep):
    centred, total, chosen = steps - steps.mean(0), 0, []
    for _ in range(max(1, round(keep * len(steps)))):
        chosen.append(min({*range(len(steps))} - {*chosen}, key=lambda j: (total + centred[j]).norm()))
        total = total + centred[chosen[-1]]
    return steps[chosen].mean(0) * len(steps)


def grabbed(steps):
    mean, balance, kept = 0, torch.zeros(steps.shape[1]), []
    for step in steps:
        mean = mean + step / len(steps)
        if keep := balance @ (step - mean) < 0:
            kept.append(step)
        balance += step - mean if keep else mean - step
    return torch.stack(kept).mean(0) * len(steps) if kept else steps.sum(0)


@pytest.mark.parametrize(
    ("key", "select"),
    [
        ("keep=0.5", lambda steps: herded(steps, 0.5)),
        ("keep=0.01", lambda steps: herded(steps, 0.01)),
        ("selector=grab", grabbed),
    ],
)
def test_devices_send_the_steps_that_the_selector_defines(toy, key, select):
    weights, plain = toy.start(), 0
    for round_ in (1, 2, 3):
        sent = {}
        for device in toy.devices:
            steps = toy.steps(weights, device, round_)
            strays = bool((select(steps) - steps.sum(0)).norm() > steps.sum(0).norm() / 5)
            sent[device], plain = steps.sum(0) if strays else select(steps), plain + strays
        weights = weights + toy.mean(sent)
    run = toy.run(BHERD, f"strategy.{key}")
    assert_close(toy.weights(run), weights)
    assert summary(run)["details"] == {"updates": 9, "plain_updates": plain}


@pytest.mark.parametrize("selector", ["herding", "grab"])
def test_at_a_high_rate_under_label_skew_it_stays_near_fedavg(tmp_path, selector):
    split, training = {"kind": "classes", "devices": 5}, {"learning_rate": 0.1, "epochs": 10, "batch_size": 16}
    job = small_job("rounds=6", model=None, split=split, training=training)
    plain, herded = (
        edgefl.simulate(job, out=tmp_path / str(len(keys)), overrides=keys, workers=1, report=False)
        for keys in ([], [BHERD, f"strategy.selector={selector}"])
    )
    assert herded.accuracy > plain.accuracy - 0.08
    assert summary(herded.folder)["details"]["plain_updates"] > 0


@pytest.mark.parametrize("base", ["fedavg", "fednova", "scaffold"])
def test_keeping_every_step_is_the_base_strategy_and_keeping_half_is_not(toy, base):
    plain = toy.weights(toy.run(f"strategy.name={base}"))
    assert_close(toy.weights(toy.run(BHERD, f"strategy.base={base}", "strategy.keep=1")), plain)
    assert (toy.weights(toy.run(BHERD, f"strategy.base={base}")) - plain).abs().max() > 1e-3


def test_a_random_half_is_twice_the_sum_of_half_the_steps(toy, unguarded):
    toy.devices = {"a": (torch.cat([x[:5] for x, _ in toy.devices.values()]), torch.arange(15) % 3)}
    update = toy.weights(toy.run(BHERD, "strategy.selector=random", "rounds=1")) - toy.start()
    halves = itertools.combinations(toy.steps(toy.start(), "a", 1), 2)
    assert min((2 * sum(half) - update).abs().max() for half in halves) < 1e-5


def test_steps_past_the_memory_limit_are_herded_in_windows(toy, unguarded):
    # 2 KiB holds seven steps of 39 weights, so only the device with eight needs two windows.
    windows, start = {"a": 4, "b": 6, "c": 4}, toy.start()
    updates = {d: sum(herded(part, 0.5) for part in toy.steps(start, d, 1).split(windows[d])) for d in toy.devices}
    assert_close(toy.weights(toy.run(BHERD, "strategy.memory=2048", "rounds=1")), start + toy.mean(updates))


def test_too_little_memory_names_the_key(toy):
    with pytest.raises(EdgeflError, match=r"room for two steps.*strategy\.memory"):
        toy.run(BHERD, "strategy.memory=100")
