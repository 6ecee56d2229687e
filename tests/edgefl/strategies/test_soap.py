import numpy as np
import pytest
import torch
from torch import nn

from edgefl.job import load_job
from edgefl.strategies import soap
from edgefl.strategies.preconditioning import layout, no_curvature, preconditioned
from edgefl.strategies.registry import build_strategy, capabilities_needed
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.program import lay_out
from tests.support.fleets import metrics
from tests.support.toy import Toy, assert_close, blobs, devices_with, flat

SOAP = ("strategy.name=soap",)


def directions(slots, gradients):
    known, found = no_curvature(slots), []
    for gradient in gradients:
        direction, known = preconditioned(np.float32(gradient).ravel(), known, slots)
        found.append(direction)
    return np.array(found)


def by_definition(gradients):
    """One square matrix, in float64, as docs/reference/strategies.md gives the steps."""

    def unit(matrix):
        return matrix / np.linalg.norm(matrix)

    mean, covariances, bases, values, sums = 0, [0, 0], [None, None], [None, None], [0, 0]
    for step, g in enumerate(gradients, 1):
        mean, seen = 0.8 * mean + 0.2 * g, [g, g.T]
        if step > 1:
            seen = [seen[k] @ bases[1 - k] / np.sqrt(values[1 - k] + 0.01 * values[1 - k].mean()) for k in (0, 1)]
        for k in (0, 1):
            covariances[k] = 0.8 * covariances[k] + unit(seen[k]) @ unit(seen[k]).T
            if step == 1:
                bases[k], values[k], _ = np.linalg.svd(covariances[k])
            else:
                estimates = np.diag(bases[k].T @ covariances[k] @ bases[k])
                order = np.argsort(-estimates)
                values[k], sums[k] = estimates[order], sums[k][order]
                bases[k] = np.linalg.qr(covariances[k] @ bases[k][:, order])[0]
        a, b = bases
        sums = [0.8 * sums[k] + 0.2 * ((a.T @ g @ b) ** 2).sum(axis=1 - k) for k in (0, 1)]
        second = np.outer(*sums) / sums[0].sum() / (1 - 0.8**step)
        ahead = 0.7 * mean / (1 - 0.8**step) + 0.3 * g
        turned = a.T @ ahead @ b / (np.sqrt(second) + 0.01 * np.sqrt(second.mean()))
        yield (a @ turned @ b.T).ravel() / max(np.sqrt(np.mean(turned**2)), 1) * 12 / (2 * np.sqrt(5))


def test_the_steps_follow_their_definition():
    gradients = np.random.default_rng(0).normal(size=(6, 5, 5))
    assert_close(directions(lay_out([("w", (5, 5))]), gradients), [*by_definition(gradients)], 5e-3)


def test_turning_a_layers_inputs_and_outputs_turns_its_steps_alike():
    random, slots = np.random.default_rng(1), lay_out([("w", (4, 4))])
    gradients, (a, b) = random.normal(size=(5, 4, 4)), np.linalg.qr(random.normal(size=(2, 4, 4)))[0]
    turned = directions(slots, a @ gradients @ b).reshape(5, 4, 4)
    assert_close(turned, a @ directions(slots, gradients).reshape(5, 4, 4) @ b, 2e-3)


@pytest.mark.parametrize("scale", [0, 1e-20, 1e17])
def test_no_size_of_gradient_makes_a_step_large_or_undefined(scale):
    slots = lay_out([("a.weight", (3, 40)), ("a.bias", (3,)), ("gain", (7,))])
    gradients = np.random.default_rng(2).normal(size=(8, 130)) * np.array([[scale], [scale], [1], [scale]] * 2)
    found = directions(slots, gradients)
    assert np.sqrt(np.mean(found**2, axis=1)).max() < 1.5
    assert found[2].any()


@pytest.mark.parametrize("shape", [(1000, 1000), (64, 16384), (3000, 300), (2, 200_000), (128, 784), (8, 3, 3, 3)])
def test_blocks_cover_each_weight_once_in_bounded_memory(shape):
    slots = lay_out([("a.weight", shape), ("a.bias", shape[:1]), ("norm.weight", shape[:1])])
    blocks, rest = layout(slots)
    count = sum(slot.size for slot in slots)
    assert np.array_equal(np.sort(np.concatenate([rest, *(block.ravel() for block in blocks)])), np.arange(count))
    assert sum(side**2 for block in blocks for side in block.shape) <= max(4 * count, 2**20)
    assert len(rest) == (count if shape[0] == 2 else shape[0])


def test_a_wide_layer_takes_the_steps_of_its_blocks():
    gradients = np.random.default_rng(3).normal(size=(3, 16, 1536))
    slots = lay_out([("w", (16, 1536))])
    first = layout(slots)[0][0]
    alone = directions(lay_out([("w", first.shape)]), gradients.reshape(3, -1)[:, first])
    assert first.shape == (16, 512)
    assert_close(directions(slots, gradients)[:, first.ravel()], alone, 1e-6)


def test_a_skewed_fleet_takes_the_steps_of_the_pooled_data(toy, monkeypatch):
    monkeypatch.setenv("EDGEFL_ENGINE", "onnx")  # it rounds as torch does; whitening magnifies the last bits
    x, y = (torch.cat(part) for part in zip(*toy.devices.values(), strict=True))
    slots = lay_out((name, value.shape) for name, value in toy.module().named_parameters())
    weights, known = toy.start(), no_curvature(slots)
    for share in (1, 2 / 2.1, 1 / 2.1):
        module = toy.module(weights)
        gradient = flat(torch.autograd.grad(nn.functional.cross_entropy(module(x), y), [*module.parameters()]))
        direction, known = preconditioned(gradient.numpy(), known, slots)
        weights = weights - 0.02 * share * (torch.tensor(direction) + 0.3 * weights)
    assert_close(toy.weights(toy.run(*SOAP, "training.momentum=0.9")), weights, 2e-3)


@pytest.mark.parametrize("keys", ["fleet.codec=int8", "fleet.fraction=0.67", "strategy.aggregate=clip"])
def test_it_learns_with_its_defaults(toy, keys):
    losses = [line["loss"] for line in metrics(toy.run(*SOAP, "rounds=40", keys))]
    assert np.mean(losses[-5:]) < 0.35 < 0.8 < losses[0]


def test_an_interrupted_run_resumes_to_the_same_model(tmp_path, monkeypatch):
    toy, keys = Toy(tmp_path), (*SOAP, "rounds=5", "fleet.codec=int8")
    whole, kind = toy.run(*keys), type(build_strategy(toy.job(*keys)))
    step = kind.step

    def interrupted(self, state, fleet):
        if fleet.round == 4:
            raise KeyboardInterrupt
        return step(self, state, fleet)

    with monkeypatch.context() as patch:
        patch.setattr(kind, "step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            toy.run(*keys, out=tmp_path / "resumed")
    assert_close(toy.weights(toy.run(*keys, out=tmp_path / "resumed")), toy.weights(whole), 0)


def normed(shape, classes):
    return nn.Sequential(nn.BatchNorm1d(shape[0]), nn.Linear(shape[0], classes))


def test_batch_norm_does_not_hide_what_tells_one_class_devices_apart(tmp_path):
    """Normalised by their own batches, these devices' samples all look alike."""
    toy = Toy(tmp_path, devices_with({"a": [40, 0, 0], "b": [0, 40, 0], "c": [0, 0, 40]}), normed)
    run = toy.run(*SOAP, "rounds=30")
    module, (x, y) = toy.loaded(run).eval(), blobs([50, 50, 50], seed=9)
    assert (module(x).argmax(1) == y).float().mean() > 0.9
    assert module[0].num_batches_tracked == 10


def test_a_job_without_end_keeps_a_tenth_of_the_rate():
    job = load_job({"rounds": "forever", "strategy": {"name": "soap"}})
    assert [soap._schedule(done, job) for done in (0, 65, 10**6)] == [1, 0.5, 0.1]


def test_devices_need_only_plain_training_whatever_the_training_table_says():
    job = load_job({"strategy": {"name": "soap"}, "training": {"optimizer": "adam", "clip_norm": 1}})
    assert capabilities_needed(job, build_strategy(job), validation=False) == {Capability.DESCRIBE, Capability.TRAIN}
