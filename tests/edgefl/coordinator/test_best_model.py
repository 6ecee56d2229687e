import pytest

from edgefl import EdgeflError
from edgefl.strategies.fedavg import FedAvg
from tests.support.fleets import metrics
from tests.support.toy import summary

HELD_OUT = ("data.validation=0.3", "training.learning_rate=0.02")


@pytest.fixture
def ruined(monkeypatch):
    """From round 4 on, the model is useless."""
    step = FedAvg.step

    def ruin(self, state, fleet):
        return state.with_weights(0 * state.weights) if fleet.round > 3 else step(self, state, fleet)

    monkeypatch.setattr(FedAvg, "step", ruin)


def test_the_best_model_is_kept_beside_the_last_across_a_resume(toy, ruined):
    third = toy.weights(toy.run(*HELD_OUT))
    run = toy.run(*HELD_OUT, "rounds=6", out=toy.run(*HELD_OUT, "rounds=4"))
    assert (summary(run)["best_round"], summary(run)["model_round"]) == (3, 6)
    assert toy.weights(run, "best/weights.safetensors").equal(third)
    assert not toy.weights(run).any()


def test_stopping_early_ends_with_the_best_model_and_its_score(toy, ruined):
    run = toy.run(*HELD_OUT, "rounds=50", "fleet.early_stopping=2")
    assert (summary(run)["rounds"], summary(run)["model_round"]) == (5, 3)
    assert toy.weights(run).equal(toy.weights(toy.run(*HELD_OUT)))
    assert summary(run)["accuracy"] == metrics(run)[2]["accuracy"] > metrics(run)[3]["accuracy"]
    assert summary(toy.run(*HELD_OUT, "rounds=50", "fleet.early_stopping=2", out=run))["rounds"] == 5


def test_a_test_set_never_chooses(toy):
    with pytest.raises(EdgeflError, match="validation parts, and this run holds none out"):
        toy.run("fleet.keep_best=true", f"data.test={toy.folder / 'toy.npz'}")
