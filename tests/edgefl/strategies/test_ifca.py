import pytest
import torch

from edgefl.strategies.ifca import _fill_unused
from tests.support.fleets import metrics
from tests.support.toy import Toy, assert_close, blobs, summary

IFCA = ("strategy.name=ifca", "strategy.clusters=2", "data.validation=0.25")


@pytest.fixture
def toy(tmp_path):
    """Two tribes that give the same samples different names, so that no one model can serve both."""
    devices = {name: blobs([16, 16, 16], seed) for seed, name in enumerate("abcdef")}
    return Toy(tmp_path, {name: (x, (y + (name > "c")) % 3) for name, (x, y) in devices.items()})


def test_one_cluster_is_fedavg(toy):
    run = toy.run(*IFCA, "strategy.clusters=1")
    assert_close(toy.weights(run, "models/cluster-0.safetensors"), toy.weights(toy.run("data.validation=0.25")))


@pytest.mark.parametrize("fraction", [1, 0.34])
def test_each_tribe_gets_a_model_that_serves_it(toy, fraction):
    run = toy.run(*IFCA, "rounds=8", f"fleet.fraction={fraction}")
    chosen = summary(run)["details"]["clusters"]
    assert [chosen[device] == chosen["a"] for device in "abcdef"] == [True] * 3 + [False] * 3
    assert summary(run)["accuracy_kind"] == "personal"
    for device, (x, y) in toy.devices.items():
        module = toy.loaded(run, f"models/cluster-{chosen[device]}.safetensors")
        assert (module(x).argmax(1) == y).float().mean() > 0.8
    assert summary(toy.run("data.validation=0.25", "rounds=8"))["accuracy"] < 0.65


def test_a_device_that_never_trained_ends_with_its_best_model(toy):
    run = toy.run(*IFCA, "rounds=1", "fleet.fraction=0.34", "training.epochs=10")
    idle = toy.devices.keys() - {line["device"] for line in metrics(run, "devices.jsonl")}
    modules = [toy.loaded(run, f"models/cluster-{k}.safetensors") for k in (0, 1)]
    assert len(idle) == 4
    assert summary(run)["device_accuracy"].keys() == toy.devices.keys()
    for device in idle:
        x, y = toy.devices[device]
        losses = [torch.nn.functional.cross_entropy(module(x), y) for module in modules]
        assert losses[summary(run)["details"]["clusters"][device]] < min(losses) + 0.1  # it saw only its training part


def test_an_unused_model_goes_to_the_worst_served_device():
    losses = {"a": [1.0, 5.0, 5.0], "b": [3.0, 5.0, 5.0], "c": [9.0, 4.0, 9.0]}
    assert _fill_unused({"a": 0, "b": 0, "c": 1}, {}, losses, 3) == {"a": 0, "b": 2, "c": 1}
    assert _fill_unused({"a": 0, "b": 0, "c": 1}, {"absent": 2}, losses, 3) == {"a": 0, "b": 0, "c": 1}
