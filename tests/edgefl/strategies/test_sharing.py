import numpy as np
import pytest
import torch

from edgefl import EdgeflError
from edgefl.strategies.sharing import Sharing
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data import from_arrays
from tests.support.fleets import metrics
from tests.support.toy import RATE, assert_close, blobs, flat, summary
from tests.support.training import torch_training

SHARED = blobs([20, 20, 20], seed=9)


@pytest.fixture
def sharing(toy):
    np.savez(toy.folder / "shared.npz", x=SHARED[0], y=SHARED[1])
    return "strategy.name=sharing", f"strategy.shared={toy.folder / 'shared.npz'}", "strategy.warm_up_epochs=2"


def test_devices_start_from_the_warm_up_model_and_train_on_both_sets(toy, sharing):
    test = blobs([30, 30, 30], seed=10)
    np.savez(toy.folder / "test.npz", x=test[0], y=test[1])
    run = toy.run(*sharing, "strategy.device_share=1", f"data.test={toy.folder / 'test.npz'}")

    config = TrainingConfig(epochs=2, batch_size=8, learning_rate=RATE)
    warm, _ = torch_training(toy.module(), from_arrays(*(part.numpy() for part in SHARED)), config)
    toy.devices = {d: tuple(map(torch.cat, zip(own, SHARED, strict=True))) for d, own in toy.devices.items()}
    weights = flat(warm.parameters())
    for round_ in (1, 2, 3):
        weights = weights + toy.mean(toy.updates(weights, round_))
    assert_close(toy.weights(run), weights)
    assert_close(summary(run)["details"]["warm_up_accuracy"], (warm(test[0]).argmax(1) == test[1]).float().mean())


def test_each_device_gets_its_own_share_once(toy, sharing, monkeypatch):
    shares, share = {}, Sharing.share

    def noted(self, fleet, device):
        samples = share(self, fleet, device)
        shares.setdefault(device, set()).add(frozenset(samples.rows.tolist()))
        return samples

    monkeypatch.setattr(Sharing, "share", noted)
    shared, plain = metrics(toy.run(*sharing)), metrics(toy.run())

    assert [[len(rows) for rows in own] for own in shares.values()] == [[30]] * 3
    assert len(set.union(*shares.values())) == 3
    extra = [ours["bytes_down"] - theirs["bytes_down"] for ours, theirs in zip(shared, plain, strict=True)]
    assert extra[0] > 3 * 30 * 5 * 4 > 10 * max(extra[1:])


def test_the_held_out_set_is_balanced_and_apart_from_the_devices_data():
    source = from_arrays(np.arange(660.0)[:, None], np.repeat([0, 1, 2], [400, 200, 60]))
    rest, shared = Sharing(shared_fraction=0.1).shared_set().hold_out(source, seed=0)
    assert (len(rest), np.bincount(shared.labels).tolist()) == (600, [20, 20, 20])
    assert sorted([*rest.rows, *shared.rows]) == list(range(660))
    with pytest.raises(EdgeflError, match='smallest, "2", has 60'):
        Sharing(shared_fraction=0.5).shared_set().hold_out(source, seed=0)
