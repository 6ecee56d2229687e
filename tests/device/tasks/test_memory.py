import re
from dataclasses import replace

import numpy as np
import pytest

from edgefl_broker.protocol.replies import Section
from edgefl_broker.protocol.tasks import Kind, Option, Selector
from edgefl_device.engines import OnnxEngine
from edgefl_device.engines.onnx.gradients import Gradients
from edgefl_device.engines.runtime import Runtime
from edgefl_device.tasks.memory import Budget, Needs
from tests.support.training import random_samples
from tests.support.work import RECIPE, SHAPE, error, model

HERDING = {"selector": Selector.HERDING, "keep": 0.5, "herding_kib": 1000}


def room_for(own, at_once, *, window=0, samples=30, kind=Kind.TRAIN, **fields):
    """A budget that holds just that much."""
    budget, needs = Budget(0, 50_000_000, 1_000_000), Needs(own.task(kind, **fields)[0], own.program, samples, samples)
    return replace(budget, limit=budget.total(needs, at_once, window) + 1)


@pytest.fixture
def batches(monkeypatch):
    """The number of samples in each run of a graph."""
    sizes, add, forward = {"training": [], "forward": []}, Gradients.add, OnnxEngine.forward

    def counted_add(self, inputs, *rest):
        sizes["training"].append(len(inputs[0]))
        return add(self, inputs, *rest)

    def counted_forward(self, values, x):
        sizes["forward"].append(len(x))
        return forward(self, values, x)

    monkeypatch.setattr(Gradients, "add", counted_add)
    monkeypatch.setattr(OnnxEngine, "forward", counted_forward)
    return sizes


@pytest.mark.parametrize("at_once", [1, 3])
def test_micro_batches_give_the_same_update(at_once, batches):
    limited = model().perform(budget=room_for(model(), at_once)).reply
    assert max(batches["training"]) == at_once
    whole = model().perform().reply
    assert max(batches["training"]) == 8
    assert (limited.steps, limited.loss) == (whole.steps, pytest.approx(whole.loss))
    np.testing.assert_allclose(model().vector(limited), model().vector(whole), atol=1e-6)


def test_ample_room_changes_nothing():
    done = model().perform(budget=Budget(10**9, 50_000_000, 0), **HERDING)
    assert done.reply.sections == model().perform(**HERDING).reply.sections
    assert done.fitted[1].adaptations(done.fitted[0]) == []


def test_too_little_room_is_refused_with_a_figure_that_is_enough():
    budget = Budget(60_000_000, 50_000_000, 1_000_000)
    message = error(model().perform(budget=budget).reply)
    assert re.search(r"runtime \d+\.\d MB, weights .* data 1\.0 MB\) and may use 60\.0 MB\. Raise --memory", message)
    needed = int(float(re.search(r"needs ([\d.]+) MB", message)[1]) * 1e6)
    assert model().perform(budget=replace(budget, limit=needed + 100_000)).reply.steps == 8
    assert Section.ERROR in model().perform(budget=replace(budget, limit=needed - 100_000)).reply.sections


def test_batch_norm_is_refused_with_the_largest_batch_that_fits():
    own = model(batch_norm=True)
    budget = room_for(own, 5)
    assert "BatchNorm needs each batch of 8 whole, and 5 samples fit" in error(own.perform(budget=budget).reply)
    assert own.perform(budget=budget, config=replace(RECIPE, batch_size=5)).reply.steps == 12
    assert Section.ERROR in own.perform(budget=budget, config=replace(RECIPE, batch_size=6)).reply.sections


def test_batch_norm_needs_room_only_for_the_samples_that_there_are():
    own, samples = model(batch_norm=True), random_samples(5, SHAPE)
    assert own.perform(budget=room_for(own, 5), samples=samples).reply.steps == 2


def test_evaluation_takes_smaller_batches(batches):
    own, options = model(batch_norm=True), Option.ON_TRAINING_PART
    limited = own.perform(Kind.EVALUATE, options=options, budget=room_for(own, 4, kind=Kind.EVALUATE)).reply
    assert max(batches["forward"]) == 4
    whole = own.perform(Kind.EVALUATE, options=options).reply
    assert (limited.sections, limited.loss) == (whole.sections, pytest.approx(whole.loss))


def test_herding_takes_shorter_windows_without_numba_and_says_so():
    own = model()
    done = own.perform(budget=room_for(own, 1, window=4, **HERDING), **HERDING)
    by_the_job = own.perform(**HERDING | {"herding_kib": 8})
    assert (done.fitted[1].window, by_the_job.fitted[1].window, done.fitted[1].numba) == (4, 4, False)
    assert b"4 steps at a time" in done.reply.sections[Section.NOTE]
    assert Section.NOTE not in by_the_job.reply.sections
    np.testing.assert_allclose(own.vector(done.reply), own.vector(by_the_job.reply), atol=1e-6)


def test_features_are_kept_where_there_is_room_and_recomputed_where_not(batches):
    own, updates, encoded = model(cached_features=True), [], []
    for budget in (Budget(10**9, 0, 0), room_for(own, 2)):
        runtime = Runtime()
        for _ in range(2):
            updates.append(own.vector(own.perform(budget=budget, runtime=runtime).reply))
        encoded.append((sum(batches["forward"]), max(batches["forward"])))
        batches["forward"].clear()
    assert encoded == [(30, 30), (2 * RECIPE.epochs * 30, 2)]
    np.testing.assert_allclose(updates, [updates[0]] * 4, atol=1e-6)
