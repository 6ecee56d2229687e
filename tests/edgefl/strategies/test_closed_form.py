import numpy as np
import pytest
import torch
from torch import nn

import edgefl
from tests.support.frozen import assert_proportional, ridge_scores
from tests.support.toy import assert_close, flat, net

CLOSED_FORM = "strategy.head=closed-form"


def pooled_features(toy, module):
    x, y = (torch.cat(part) for part in zip(*toy.devices.values(), strict=True))
    return module[:-1](x).detach().double().numpy(), y.numpy()


@pytest.mark.parametrize("name", ["fedavg", "scaffold"])
def test_the_head_is_ridge_regression_on_the_pooled_features(toy, name):
    module = toy.loaded(toy.run(f"strategy.name={name}", CLOSED_FORM, "strategy.head_shrinkage=0.25"))
    features, labels = pooled_features(toy, module)
    assert_proportional(
        module[-1](torch.tensor(features).float()).detach(), ridge_scores(features, labels, 0.25, features)
    )
    assert_close(flat(module[0].parameters()), flat(toy.loaded(toy.run(f"strategy.name={name}"))[0].parameters()), 0)


def test_by_default_the_penalty_is_chosen(toy):
    module = toy.loaded(toy.run(CLOSED_FORM))
    features, labels = pooled_features(toy, module)
    assert np.mean(module[-1](torch.tensor(features).float()).argmax(1).numpy() == labels) > 0.9


def test_a_class_that_no_device_holds_is_never_predicted(toy):
    run = toy.run(CLOSED_FORM, 'data.classes=["0", "1", "2", "unseen"]')
    np.savez(toy.folder / "noise.npz", x=np.random.default_rng(0).normal(0, 5, (200, 5)), y=np.zeros(200, int))
    assert set(edgefl.predict(run, toy.folder / "noise.npz")) == {"0", "1", "2"}


def without_bias(shape, classes):
    return nn.Sequential(*net(shape, classes)[:-1], nn.Linear(4, classes, bias=False))


def wide(shape, classes):
    return nn.Sequential(nn.Linear(shape[0], 1400), nn.Linear(1400, classes))


@pytest.mark.parametrize(
    ("model", "name", "cause"),
    [(without_bias, "fedavg", "bias=True"), (wide, "fedconcat", "at most 4096 features.* 4200")],
)
def test_a_head_that_cannot_be_solved_is_refused_before_training(toy, model, name, cause):
    toy.model = model
    with pytest.raises(edgefl.EdgeflError, match=cause):
        toy.run(f"strategy.name={name}", CLOSED_FORM, out=toy.folder / "run")
    assert not (toy.folder / "run" / "metrics.jsonl").read_text()
