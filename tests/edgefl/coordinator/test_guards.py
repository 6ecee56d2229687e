"""Every guard does its job at this fleet's size and this job's length, or is refused by name."""

import numpy as np
import pytest

from edgefl import EdgeflError
from edgefl.job import load_job
from edgefl.privacy.groups import group_of
from edgefl.strategies.aggregation import Middle
from tests.support.toy import summary

PRIVATE = "privacy.secure_aggregation=true privacy.epsilon=3 data.classes=3"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("strategy.max_norm=5", "max_norm guards nothing"),
        ("strategy.trim=0.3", "trim guards nothing"),
        ("strategy.aggregate=trimmed-mean strategy.trim=0", "trims nothing"),
        ("strategy.aggregate=median strategy.head=closed-form", "cannot guard strategy.head"),
        ("strategy.aggregate=median fleet.fraction=0.5 fleet.min_updates=1", "needs 3 updates to outvote one"),
        ("strategy.aggregate=median strategy.name=ifca data.validation=0.2", "needs 9 updates"),
        ("rounds=forever training.learning_rate_decay=0.99", "learning_rate_decay would stop"),
        ("fleet.keep_best=true fleet.evaluate_every=3 data.validation=0.2", "keep_best has no choice"),
        ("fleet.min_updates=4", "min_updates, a round needs 4 updates"),
        (f"{PRIVATE} privacy.colluders=2", "colluders = 2 cannot be withstood"),
        ("privacy.epsilon=3 data.classes=3 privacy.delta=0.01", "126 samples to leak whole"),
    ],
)
def test_a_key_that_cannot_work_is_refused_before_round_one(toy, keys, words):
    toy.devices = {device: (x.repeat(2, 1), y.repeat(2)) for device, (x, y) in toy.devices.items()}
    with pytest.raises(EdgeflError, match=words):
        toy.run(*keys.split(), out=toy.folder / "run")
    assert not (toy.folder / "run/checkpoint.bin").exists()


def test_a_sum_that_the_colluders_could_open_has_the_whole_noise_on_each_update():
    job = load_job({}, [*PRIVATE.split(), "privacy.colluders=21"])
    assert (group_of(40, job).threshold, group_of(40, job).sharers) == (21, 1)
    assert group_of(60, job).sharers == 40 - 21


@pytest.mark.parametrize("count", [3, 4, 5, 9])
def test_a_trimmed_mean_drops_a_liar_however_few_the_updates(count):
    tally = Middle(0.1)
    for value in [1e6] + [1] * (count - 1):
        tally.add(np.full(2, value, np.float32), 1)
    assert tally.result().tolist() == [1, 1]


def test_a_median_draws_enough_devices_to_outvote_one(toy):
    assert '"devices": 3' in (toy.run("strategy.aggregate=median", "fleet.fraction=0.1") / "metrics.jsonl").read_text()


def test_early_stopping_waits_for_the_next_score(toy):
    keys = "rounds=12", "data.validation=0.3", "fleet.evaluate_every=4", "fleet.early_stopping=1"
    assert summary(toy.run(*keys))["rounds"] in (8, 12)
