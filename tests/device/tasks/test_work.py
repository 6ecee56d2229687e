from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from edgefl_broker.protocol.replies import Remark, Section
from edgefl_broker.protocol.tasks import Kind, Option, Selector
from edgefl_device.storage.state import State
from edgefl_device.tasks.train import effective_steps
from tests.support.training import random_samples, torch_training
from tests.support.work import RECIPE, SHAPE, WIDTH, error, model

SAMPLES = random_samples(30, SHAPE)


def flat(module):
    return parameters_to_vector(module.parameters()).detach().numpy()


def torch_change(module, config=RECIPE, **options):
    trained, loss = torch_training(module, SAMPLES, config, **options)
    return flat(trained) - flat(module), loss


def section(reply, tag, dtype="<f4"):
    return np.frombuffer(reply.sections[tag], dtype)


def test_update_is_torchs_with_a_short_last_batch():
    reply, (change, loss) = model().perform().reply, torch_change(model().module)
    assert (reply.samples, reply.steps, reply.remarks) == (30, 2 * 4, Remark(0))  # batches of 8, 8, 8 and 6
    np.testing.assert_allclose(model().vector(reply), change, atol=1e-6)
    assert reply.loss == pytest.approx(loss, abs=1e-5)


def test_batch_norm_statistics_travel_as_values():
    own = model(batch_norm=True)
    norm = torch_training(own.module, SAMPLES, RECIPE)[0][1]
    expected = np.concatenate([norm.running_mean, norm.running_var, [8]])
    np.testing.assert_allclose(section(own.perform(codec=4).reply, Section.BUFFERS), expected, atol=1e-5)


@pytest.mark.parametrize("selector", [Selector.HERDING, Selector.RANDOM])
def test_keeping_every_step_gives_the_plain_update(selector):
    config = replace(RECIPE, momentum=0.9)
    reply = model().perform(selector=selector, keep=1, herding_kib=1000, config=config).reply
    np.testing.assert_allclose(model().vector(reply), torch_change(model().module, config)[0], atol=1e-6)


@pytest.mark.parametrize("bits", [4, 8])
def test_error_feedback_loses_nothing_over_the_rounds(bits):
    change, state, sent = torch_change(model().module)[0], State(), 0
    for _ in range(6):
        done = model().perform(codec=bits, lineage=7, state=state)
        state, sent = done.state, sent + model().vector(done.reply)
    np.testing.assert_allclose(sent + state.residual, 6 * change, atol=5e-6)
    without_feedback = 6 * model().vector(model().perform(codec=bits).reply)
    assert np.linalg.norm(sent - 6 * change) < np.linalg.norm(without_feedback - 6 * change) / 3


def test_residual_counts_only_in_its_lineage_and_is_left_as_it_was():
    state, plain = State(np.ones(model().program.weight_count, np.float32), lineage=7), model().perform()
    assert plain.state.residual.size == 0
    for lineage, carried in ((7, 1), (8, 0)):
        update = model().vector(model().perform(state=state, lineage=lineage).reply)
        np.testing.assert_allclose(update - model().vector(plain.reply), carried, atol=1e-6)
    assert (state.residual == 1).all()


def test_scaffold_corrects_each_gradient_and_moves_its_control_by_what_it_sent():
    own = model()
    fleets, mine = np.random.default_rng(0).normal(0, 0.1, (2, own.program.weight_count)).astype(np.float32)
    change, _ = torch_change(
        own.module, extra_loss=lambda net, x, y: parameters_to_vector(net.parameters()) @ torch.tensor(fleets - mine)
    )
    done = own.perform(control=fleets, state=State(control=mine))
    np.testing.assert_allclose(own.vector(done.reply), change, atol=1e-6)
    np.testing.assert_allclose(done.state.control, mine - fleets - change / (8 * 0.1), atol=1e-5)
    rounded = own.perform(control=fleets, state=State(control=mine), codec=4)
    np.testing.assert_array_equal(rounded.state.control, mine + own.vector(rounded.reply, Section.CONTROL_CHANGE))


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_effective_steps_are_the_distance_along_a_constant_gradient(momentum):
    velocities = [sum(momentum**age for age in range(step + 1)) for step in range(7)]
    assert effective_steps(7, momentum) == pytest.approx(sum(velocities))


def test_personal_weights_stay_on_the_device_and_go_on_from_there():
    first = model().perform(options=Option.PERSONAL)
    second = model().perform(options=Option.PERSONAL, state=first.state)
    assert not first.reply.sections
    twice = torch_training(torch_training(model().module, SAMPLES, RECIPE)[0], SAMPLES, RECIPE)[0]
    np.testing.assert_allclose(second.state.personal, flat(twice), atol=1e-6)


@pytest.mark.parametrize("cached_features", [False, True])
def test_class_statistics_are_those_of_torchs_features(cached_features):
    own, samples = model(cached_features=cached_features), random_samples(7500, SHAPE)  # more than one batch
    samples = samples.subset(np.flatnonzero(samples.labels != 1))
    options = Option.LABEL_COUNTS | Option.FEATURE_SCATTER
    reply = own.perform(Kind.CLASS_STATISTICS, samples=samples, options=options).reply
    features = own.module[:-1](torch.from_numpy(samples.batch(slice(None)))).detach().double().numpy()
    by_class = [features[samples.labels == label] for label in (0, 2)]
    scatter = sum(len(rows) * np.cov(rows.T, bias=True) for rows in by_class)
    assert section(reply, Section.HELD_CLASSES, "<u4").tolist() == [0, 2]
    assert section(reply, Section.LABEL_COUNTS, "<u4").tolist() == [2500, 0, 2500]
    means = np.concatenate([rows.mean(axis=0) for rows in by_class])
    np.testing.assert_allclose(section(reply, Section.CLASS_MEANS), means, atol=1e-6)
    np.testing.assert_allclose(section(reply, Section.FEATURE_SCATTER), scatter[np.triu_indices(WIDTH)], atol=2e-3)


def test_class_means_after_training_are_the_trained_models():
    reply = model().perform(options=Option.PERSONAL | Option.CLASS_MEANS).reply
    features = torch_training(model().module, SAMPLES, RECIPE)[0][:-1](torch.from_numpy(SAMPLES.values)).detach()
    means = np.concatenate([features[SAMPLES.labels == label].mean(0) for label in range(3)])
    np.testing.assert_allclose(section(reply, Section.CLASS_MEANS), means, atol=1e-5)


@pytest.mark.parametrize("cached_features", [False, True])
def test_evaluation_is_torchs(cached_features):
    own = model(cached_features=cached_features)
    reply = own.perform(Kind.EVALUATE, options=Option.ON_TRAINING_PART | Option.LABEL_COUNTS).reply
    scores, labels = own.module(torch.from_numpy(SAMPLES.values)), torch.from_numpy(SAMPLES.labels)
    correct = np.bincount(labels[scores.argmax(1) == labels], minlength=3)
    assert section(reply, Section.CORRECT, "<u4").tolist() == correct.tolist()
    assert reply.loss == pytest.approx(torch.nn.functional.cross_entropy(scores, labels).item(), abs=1e-5)
    assert own.perform(Kind.EVALUATE).reply.samples == 0  # nothing is held out


def test_stopping_early_sends_the_steps_taken_and_says_so():
    answers = iter([False, False, True])
    reply = model().perform(stop=lambda: next(answers)).reply
    planned = model().perform(config=replace(RECIPE, max_steps=3)).reply
    assert (reply.steps, reply.remarks, planned.remarks) == (3, Remark.CUT_SHORT, Remark(0))
    np.testing.assert_array_equal(model().vector(reply), model().vector(planned))


@pytest.mark.parametrize("selector", list(Selector))
def test_divergence_is_named_and_leaves_no_state(selector):
    config = replace(RECIPE, learning_rate=1e30, weight_decay=1)
    done = model().perform(config=config, selector=selector, keep=0.5, herding_kib=1000)
    assert "training diverged" in error(done.reply)
    assert done.state is None


def test_samples_of_another_shape_are_named():
    assert "shape (5,), the fleet's (12,)" in error(model().perform(samples=random_samples(9, (5,))).reply)
