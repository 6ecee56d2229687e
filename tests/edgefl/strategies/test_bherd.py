import itertools

import pytest
import torch

from edgefl import EdgeflError
from tests.support.toy import assert_close

BHERD = "strategy.name=bherd"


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
    weights = toy.start()
    for round_ in (1, 2, 3):
        weights = weights + toy.mean({device: select(toy.steps(weights, device, round_)) for device in toy.devices})
    assert_close(toy.weights(toy.run(BHERD, f"strategy.{key}")), weights)


@pytest.mark.parametrize("base", ["fedavg", "fednova", "scaffold"])
def test_keeping_every_step_is_the_base_strategy_and_keeping_half_is_not(toy, base):
    plain = toy.weights(toy.run(f"strategy.name={base}"))
    assert_close(toy.weights(toy.run(BHERD, f"strategy.base={base}", "strategy.keep=1")), plain)
    assert (toy.weights(toy.run(BHERD, f"strategy.base={base}")) - plain).abs().max() > 1e-3


def test_a_random_half_is_twice_the_sum_of_half_the_steps(toy):
    toy.devices = {"a": (torch.cat([x[:5] for x, _ in toy.devices.values()]), torch.arange(15) % 3)}
    update = toy.weights(toy.run(BHERD, "strategy.selector=random", "rounds=1")) - toy.start()
    halves = itertools.combinations(toy.steps(toy.start(), "a", 1), 2)
    assert min((2 * sum(half) - update).abs().max() for half in halves) < 1e-5


def test_steps_past_the_memory_limit_are_herded_in_windows(toy):
    # 2 KiB holds seven steps of 39 weights, so only the device with eight needs two windows.
    windows, start = {"a": 4, "b": 6, "c": 4}, toy.start()
    updates = {d: sum(herded(part, 0.5) for part in toy.steps(start, d, 1).split(windows[d])) for d in toy.devices}
    assert_close(toy.weights(toy.run(BHERD, "strategy.memory=2048", "rounds=1")), start + toy.mean(updates))


def test_too_little_memory_names_the_key(toy):
    with pytest.raises(EdgeflError, match=r"room for two steps.*strategy\.memory"):
        toy.run(BHERD, "strategy.memory=100")
