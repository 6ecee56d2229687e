import onnxruntime
import pytest
import safetensors.torch
import torch
from torch import nn

from tests.support.fleets import metrics
from tests.support.frozen import assert_proportional, ridge_scores
from tests.support.toy import RATE, Toy, assert_close, blobs, devices_with, keep_away, summary

PAIRS = {"a": [12, 2, 0], "b": [20, 3, 0], "c": [0, 3, 14], "d": [0, 2, 9]}
FEDCONCAT = ("strategy.name=fedconcat", "strategy.clusters=2", "strategy.head_rounds=0")
X = blobs([4, 4, 4], seed=7)[0]


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path, devices_with(PAIRS))


def scores(run, x=X):
    return onnxruntime.InferenceSession(run / "model.onnx").run(None, {"x": x.numpy()})[0]


def groups(run):
    member_of = summary(run)["details"]["clusters"]
    return sorted("".join(d for d in sorted(member_of) if member_of[d] == k) for k in set(member_of.values()))


def cluster_models(toy):
    """FedAvg within each pair."""
    modules = []
    for pair in ("ab", "cd"):
        weights = toy.start()
        for round_ in (1, 2, 3):
            weights = weights + toy.mean({device: toy.steps(weights, device, round_).sum(0) for device in pair})
        modules.append(toy.module(weights).requires_grad_(False))
    return modules


def features(modules, x):
    return torch.cat([module[:-1](x) for module in modules], dim=1)


def test_one_cluster_is_fedavg(toy):
    assert_close(scores(toy.run(*FEDCONCAT, "strategy.clusters=1")), scores(toy.run()))


@pytest.mark.parametrize("infer_labels", ["false", "true"])
def test_the_head_starts_as_the_sum_of_the_cluster_models(toy, infer_labels):
    run = toy.run(*FEDCONCAT, f"strategy.infer_labels={infer_labels}")
    assert groups(run) == ["ab", "cd"]
    assert_close(scores(run), sum(module(X) for module in cluster_models(toy)))


def test_inferring_labels_asks_no_device_for_them(toy, monkeypatch):
    monkeypatch.delattr("edgefl.strategies.Fleet.label_counts")
    assert groups(toy.run(*FEDCONCAT, "strategy.infer_labels=true")) == ["ab", "cd"]
    with pytest.raises(AttributeError, match="label_counts"):
        toy.run(*FEDCONCAT)


def test_head_rounds_average_three_steps_without_weights_and_change_no_encoder(toy):
    keys = (*FEDCONCAT, "training.batch_size=100", "training.learning_rate_decay=0.5")
    before = safetensors.torch.load_file(toy.run(*keys) / "weights.safetensors")
    run = toy.run(*keys, "strategy.head_rounds=2")

    head = [before["head.weight"], before["head.bias"]]
    for _ in range(2):
        ends = []
        for x, y in toy.devices.values():
            own = [part.clone().requires_grad_() for part in head]
            layers = [(before[f"members.{k}.0.weight"], before[f"members.{k}.0.bias"]) for k in (0, 1)]
            joined = torch.cat([nn.functional.linear(x, *layer).tanh() for layer in layers], dim=1)
            optimizer = torch.optim.SGD(own, RATE)
            for _ in range(3):
                optimizer.zero_grad()
                nn.functional.cross_entropy(nn.functional.linear(joined, *own), y).backward()
                optimizer.step()
            ends.append(own)
        head = [torch.stack(parts).mean(0).detach() for parts in zip(*ends, strict=True)]

    after = safetensors.torch.load_file(run / "weights.safetensors")
    assert_close(after["head.weight"], head[0])
    assert_close(after["head.bias"], head[1])
    assert all(torch.equal(after[key], before[key]) for key in before if key.startswith("members"))
    assert [line["phase"] for line in metrics(run)] == ["encoders"] * 3 + ["head"] * 2


def test_a_random_head_starts_small_and_apart_from_the_cluster_heads(toy):
    runs = [toy.run(*FEDCONCAT, f"strategy.head_start={start}") for start in ("random", "clusters")]
    random, summed = (safetensors.torch.load_file(run / "weights.safetensors")["head.weight"] for run in runs)
    assert 0 < random.abs().max() <= 8**-0.5 < summed.abs().max()


def test_the_closed_form_head_replaces_the_head_rounds(toy):
    run = toy.run(*FEDCONCAT, "strategy.head_rounds=50", "strategy.head=closed-form", "strategy.head_shrinkage=0.01")
    modules = cluster_models(toy)
    x, y = (torch.cat(part) for part in zip(*toy.devices.values(), strict=True))
    assert_proportional(scores(run), ridge_scores(features(modules, x), y, 0.01, features(modules, X)))
    assert summary(run)["rounds"] == 3


@pytest.mark.parametrize("infer_labels", ["false", "true"])
def test_a_late_device_joins_the_nearest_cluster(toy, monkeypatch, infer_labels):
    keys = (*FEDCONCAT, f"strategy.infer_labels={infer_labels}")
    with monkeypatch.context() as patch:
        keep_away(patch, "d")
        run = toy.run(*keys, "rounds=1")
    assert groups(run) == ["ab", "c"]
    toy.run(*keys, out=run)
    assert groups(run) == ["ab", "cd"]
    assert [line["round"] for line in metrics(run, "devices.jsonl") if line["device"] == "d"] == [2, 3]


def test_a_cluster_that_sits_a_round_out_keeps_its_model(toy):
    run = toy.run(*FEDCONCAT, "rounds=1", "fleet.fraction=0.25")
    (device,) = (line["device"] for line in metrics(run, "devices.jsonl"))
    moved = toy.module(toy.start() + toy.steps(toy.start(), device, 1).sum(0))
    assert_close(scores(run), (moved(X) + toy.module()(X)).detach())
