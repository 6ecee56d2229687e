import numpy as np
import pytest
import scipy.stats

import edgefl
from edgefl.job.strategy import StrategyTable
from edgefl.strategies import Update, weighted_mean
from edgefl.strategies.aggregation import aggregator
from edgefl_kernels import dequantize, quantize
from tests.support.fleets import small_job
from tests.support.toy import assert_close

SAMPLES = np.array([5, 40, 7, 1, 20])
LIARS = "strategy.name=benchmarks/studies/liars.py:FedAvgWithLiars"


def clipped(rows):
    return rows * np.minimum(1, 20 / np.linalg.norm(rows, axis=1, keepdims=True))


RULES = {
    "mean": lambda rows: np.average(rows, axis=0, weights=SAMPLES),
    "clip": lambda rows: np.average(clipped(rows), axis=0, weights=SAMPLES),
    "median": lambda rows: np.median(rows, axis=0),
    "trimmed-mean": lambda rows: scipy.stats.trim_mean(rows, 0.2, axis=0),
}


@pytest.mark.parametrize("bits", [32, 8, 4])
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_follows_its_definition(rule, bits):
    random = np.random.default_rng(0)
    rows = random.standard_normal((5, 300), np.float32) * np.float32([[1], [2], [0.5], [9], [1]])
    buffers = random.random((5, 3), np.float32)
    changes = rows if bits == 32 else [quantize(row, bits) for row in rows]
    updates = [Update(str(d), int(SAMPLES[d]), 1, 0.0, changes[d], buffers[d]) for d in range(5)]

    change = aggregator(StrategyTable(aggregate=rule, max_norm=20, trim=0.2))(updates)

    assert_close(change.weights, RULES[rule](rows if bits == 32 else np.array([*map(dequantize, changes)])))
    assert_close(change.buffers, RULES["median" if rule == "clip" else rule](buffers))


def test_the_mean_counts_each_of_many_updates_once_whatever_their_codecs():
    rows = np.random.default_rng(0).standard_normal((19, 300), np.float32)
    changes = [quantize(row, 8) if d % 3 else row for d, row in enumerate(rows)]
    updates = [Update(str(d), d + 1, 1, 0.0, change, np.zeros(0)) for d, change in enumerate(changes)]
    expected = np.average([update.weights for update in updates], axis=0, weights=range(1, 20))
    assert_close(weighted_mean(updates).weights, expected, 1e-7)


def test_robust_rules_withstand_two_liars_in_ten_and_the_mean_does_not(tmp_path, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)

    def accuracy(name, *overrides):
        job = small_job("split.kind=iid", "split.devices=10", "training.epochs=4", "rounds=5", *overrides)
        return edgefl.simulate(job, out=tmp_path / name, workers=1, report=False).accuracy

    clean = accuracy("clean")
    assert clean > 0.85
    assert accuracy("mean", LIARS, "rounds=1") < 0.3
    for rule in ("trimmed-mean", "median"):
        assert accuracy(rule, LIARS, f"strategy.aggregate={rule}") > clean - 0.03
