"""`ridge` with an epsilon: what one sample can move, the noise on that, and the budget that they come to."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

import edgefl
from edgefl.privacy.noisy import NoisySums
from edgefl_device.engines.runtime import Runtime
from edgefl_device.privacy import guard
from tests.support.fleets import metrics
from tests.support.toy import summary

JOB = {"model": {"args": {"features": 16}}, "split": {"devices": 4}, "privacy": {"epsilon": 3}}


def data(kind, count=4000):
    z = np.random.default_rng(0).normal(size=(count, 3))
    y = (z[:, 0] > z[:, 1]).astype(int) if kind == "classification" else 300 + 20 * (z[:, 0] - z[:, 1])
    return np.float32(z * [1, 100, 0.01] + [0, 1000, 0]), y


def run(kind, out):
    x, y = data(kind)
    job = JOB | {"objective": {"kind": kind}}
    return edgefl.simulate(job, data=(x[500:], y[500:]), test=(x[:500], y[:500]), out=out, workers=1, report=False)


@pytest.mark.parametrize("kind", ["classification", "regression"])
def test_it_learns_and_all_its_releases_together_are_within_epsilon(tmp_path, monkeypatch, kind):
    """Gaussian mechanisms compose exactly (Dong et al., 2022), into the curve of Balle and Wang, 2018."""
    ratios, answers = [], NoisySums.answers

    def noted(self, opened):
        ratios.append(self.terms.clip / self.terms.deviation())
        return answers(self, opened)

    monkeypatch.setattr(NoisySums, "answers", noted)
    result = run(kind, tmp_path)
    mu = math.hypot(*ratios)

    def delta(epsilon):
        return stats.norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * stats.norm.cdf(-mu / 2 - epsilon / mu)

    exact = optimize.brentq(lambda epsilon: delta(epsilon) - 1e-5, 0.1, 10)
    assert len(ratios) == 7 and exact <= summary(tmp_path)["epsilon"] <= min(3, 1.1 * exact)
    figures = result.metrics
    assert figures["accuracy"] > 0.85 if kind == "classification" else figures["rmse"] < 0.6 * figures["trivial_rmse"]
    assert not any(line["samples"] for line in metrics(tmp_path, "devices.jsonl"))


def with_training_part(work, part):
    other = replace(work, runtime=Runtime())
    other.__dict__["parts"] = replace(work.parts, train=part)
    return other


@pytest.mark.parametrize("kind", ["classification", "regression"])
def test_one_sample_however_wild_moves_each_release_by_at_most_the_clip(tmp_path, monkeypatch, kind):
    moves, bounded = [], guard.bounded

    def with_and_without(work, terms):
        found, train = bounded(work, terms), work.parts.train
        for wild in (1, 1e6):
            values, answers = train.values.copy(), None if train.answers is None else train.answers.copy()
            for own in (values, answers)[: 1 + (answers is not None)]:
                own[train.rows[0]] *= wild
            more, fewer = replace(train, values=values, answers=answers), train.subset(np.arange(1, len(train)))
            vectors = [bounded(with_training_part(work, part), terms).vector for part in (more, fewer)]
            moves.append(np.linalg.norm(vectors[0] - vectors[1]) / terms.clip)
        return found

    monkeypatch.setattr(guard, "bounded", with_and_without)
    run(kind, tmp_path)
    assert len(moves) == 2 * 7 * 4 and 0.9 < max(moves) <= 1 + 1e-4
