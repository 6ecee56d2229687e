"""The keys that change how devices train under any strategy, from the job file to the weights."""

import onnxruntime
import pytest
import torch
from torch import nn

from edgefl.job import load_job
from tests.support.toy import RATE, assert_close, flat, summary

FULL_BATCH = ("training.epochs=1", "training.batch_size=100")


def gradient(toy, weights, device, offset=0):
    module, (x, y) = toy.module(weights), toy.devices[device]
    shares = (torch.bincount(y, minlength=3) / len(y)).clamp(min=1e-8)
    loss = nn.functional.cross_entropy(module(x) + offset * shares.log(), y)
    return flat(torch.autograd.grad(loss, [*module.parameters()]))


def test_the_cosine_schedule_is_torchs():
    job = load_job({"rounds": 7, "training": {"schedule": "cosine", "learning_rate": 0.3}})
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 7)
    for round_ in range(1, 8):
        assert job.config(round_).learning_rate == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_gradients_are_offset_by_the_label_shares_and_then_clipped(toy):
    start = toy.start()
    gradients = {device: gradient(toy, start, device, offset=0.5) for device in toy.devices}
    clipped = toy.mean({device: 0.01 * own / own.norm() for device, own in gradients.items()})
    run = toy.run("rounds=1", *FULL_BATCH, "training.label_offset=0.5", "training.clip_norm=0.01")
    assert_close(toy.weights(run) - start, -RATE * clipped, 1e-6)


@pytest.mark.parametrize("name", ["fedavg", "soap"])
def test_each_device_personalizes_the_final_model_afresh_when_a_run_is_taken_further(toy, name):
    keys = (*FULL_BATCH, f"strategy.name={name}", "strategy.personalize=2", "data.validation=0")
    toy.run(*keys, "rounds=1", out=toy.folder / "run")
    run = toy.run(*keys, "rounds=2", out=toy.folder / "run")
    for device, (x, _) in toy.devices.items():
        weights = toy.weights(run)
        for _ in range(2):
            weights = weights - RATE * gradient(toy, weights, device)
        (scores,) = onnxruntime.InferenceSession(run / "models" / f"{device}.onnx").run(None, {"x": x.numpy()})
        assert_close(scores, toy.module(weights)(x).detach())


def test_the_personal_score_is_reported_apart_from_the_global_one(toy):
    found = summary(toy.run("rounds=1", "strategy.personalize=20", "data.validation=0.3"))
    assert (found["accuracy_kind"], found["personalized"]["accuracy_kind"]) == ("global", "personal")
    assert found["personalized"]["accuracy"] > found["accuracy"]
