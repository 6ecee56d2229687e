from pathlib import Path

import pytest
import torch
from torch import nn

from edgefl import EdgeflError
from tests.support.fleets import metrics
from tests.support.toy import RATE, assert_close, flat, keep_away

ROUNDS = (1, 2, 3)
EXAMPLES = Path(__file__).parents[3] / "examples"


def trained_in(run, round_):
    return [line["device"] for line in metrics(run, "devices.jsonl") if line["round"] == round_]


def test_fedavg_weights_updates_by_sample_count(toy):
    weights = toy.start()
    for round_ in ROUNDS:
        weights = weights + toy.mean(toy.updates(weights, round_))
    assert_close(toy.weights(toy.run()), weights)


def test_one_full_batch_step_a_round_is_central_gradient_descent(toy):
    x, y = (torch.cat(part) for part in zip(*toy.devices.values(), strict=True))
    module = toy.module()
    optimizer = torch.optim.SGD(module.parameters(), RATE)
    for _ in ROUNDS:
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()
    assert_close(toy.weights(toy.run("training.epochs=1", "training.batch_size=100")), flat(module.parameters()))


def test_fedprox_pulls_toward_the_global_model(toy):
    weights = toy.start()
    for round_ in ROUNDS:
        weights = weights + toy.mean(toy.updates(weights, round_, extra=lambda own, to=weights: 0.7 * (own - to)))
    assert_close(toy.weights(toy.run("strategy.name=fedprox", "strategy.mu=0.7")), weights)


def scaffold(toy, trained, members):
    """The paper's option II, with c recomputed each round as the mean over the devices that have joined."""
    weights = toy.start()
    own = dict.fromkeys(toy.devices, torch.zeros_like(weights))
    for round_, (devices, joined) in enumerate(zip(trained, members, strict=True), 1):
        control, updates = sum(own.values()) / joined, {}
        for device in devices:
            steps = toy.steps(weights, device, round_, extra=lambda _, by=control - own[device]: by)
            updates[device] = steps.sum(0)
            own[device] = own[device] - control - updates[device] / (len(steps) * RATE)
        weights = weights + toy.mean(updates)
    return weights


@pytest.mark.parametrize("fraction", [1.0, 0.67])
def test_scaffold_follows_the_paper(toy, fraction):
    run = toy.run("strategy.name=scaffold", f"fleet.fraction={fraction}")
    trained = [trained_in(run, round_) for round_ in ROUNDS]
    assert {len(devices) for devices in trained} == {round(3 * fraction)}
    assert_close(toy.weights(run), scaffold(toy, trained, [3, 3, 3]))


def test_scaffold_keeps_its_control_the_mean_when_a_device_joins_late(toy, monkeypatch):
    with monkeypatch.context() as patch:
        keep_away(patch, "c")
        run = toy.run("strategy.name=scaffold", "rounds=1")
    toy.run("strategy.name=scaffold", out=run)
    assert_close(toy.weights(run), scaffold(toy, ["ab", "abc", "abc"], [2, 3, 3]))


def test_scaffold_refuses_adam(toy):
    with pytest.raises(EdgeflError, match='optimizer = "sgd"'):
        toy.run("strategy.name=scaffold", "training.optimizer=adam")


@pytest.mark.parametrize("momentum", [0.0, 0.6])
def test_fednova_averages_progress_per_step(toy, momentum):
    weights = toy.start()
    for round_ in ROUNDS:
        steps = {device: toy.steps(weights, device, round_, momentum=momentum) for device in toy.devices}
        reach = {d: sum(momentum**j for k in range(len(own)) for j in range(k + 1)) for d, own in steps.items()}
        weights = weights + toy.mean(reach) * toy.mean({d: own.sum(0) / reach[d] for d, own in steps.items()})
    assert_close(toy.weights(toy.run("strategy.name=fednova", f"training.momentum={momentum}")), weights)


def test_fedadam_takes_adam_steps_along_the_mean_update(toy):
    weights, first, second = toy.start(), 0, 0
    for round_ in ROUNDS:
        change = toy.mean(toy.updates(weights, round_))
        first, second = 0.9 * first + 0.1 * change, 0.99 * second + 0.01 * change**2
        weights = weights + 0.03 * first / (second.sqrt() + 1e-3)
    assert_close(toy.weights(toy.run("strategy.name=fedadam", "strategy.learning_rate=0.03")), weights)


def test_the_example_strategy_is_fedavg_with_momentum_and_resumes(toy):
    weights, velocity = toy.start(), 0
    for round_ in ROUNDS:
        velocity = 0.5 * velocity + toy.mean(toy.updates(weights, round_))
        weights = weights + velocity
    keys = (f"strategy.name={EXAMPLES / 'fedavgm.py'}:FedAvgM", "strategy.momentum=0.5")
    assert_close(toy.weights(toy.run(*keys, out=toy.run(*keys, "rounds=2"))), weights)
