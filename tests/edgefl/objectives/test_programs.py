"""Each objective's program, against the same thing in plain torch and scikit-learn."""

import copy
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn import metrics as sk
from torch import nn
from torch.nn import functional as F

from edgefl.compiler import compile_model, read_values, standalone, standalone_layout
from edgefl.compiler.models import build_model
from edgefl.objectives import Anomaly, Classification, Forecast, Known, Regression, clearly_worse, improves
from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import Option
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.data import Samples
from edgefl_device.engines import OnnxEngine
from edgefl_device.engines.runtime import Runtime
from edgefl_device.objectives import metrics_of
from edgefl_device.program import Program
from edgefl_device.tasks.evaluate import evaluate
from edgefl_device.tasks.local import Parts
from edgefl_device.tasks.thresholds import filled, with_own_scaling, with_own_threshold
from tests.support.training import assert_same_state

SHAPE, COLUMNS = (3, 5), ("a", "b", "c")
MEAN, DEVIATION = np.float32([10, 0, -3]), np.float32([2, 1, 4])
SCALE = np.float32([[100, -5, 1, 2], [30, 0.5, 3, 4]])
EVERYTHING = Option.LABEL_COUNTS | Option.PREDICTIONS


@dataclass(frozen=True, eq=False)
class Given:
    rows: np.ndarray

    def of(self, samples, positions):
        return self.rows[samples.rows[positions]]


def data(targets, seed=0):
    count = len(targets)
    x = np.random.default_rng(seed).standard_normal((count, *SHAPE), np.float32) * DEVIATION[:, None] + MEAN[:, None]
    target = Given(np.float32(targets))
    return Samples(values=x, rows=np.arange(count), labels=np.zeros(count, int), classes=("y",), target=target)


def numbers(count=9):
    targets = np.random.default_rng(1).standard_normal((count, 4)) * SCALE[1] + SCALE[0]
    targets[2, 1] = targets[5] = np.nan
    return data(targets)


def normalised(x):
    return (torch.as_tensor(x) - torch.tensor(MEAN)[:, None]) / torch.tensor(DEVIATION)[:, None]


def compiled(objective, outputs, source="mlp", known=None):
    module = build_model(source, SHAPE, objective.module_outputs(SHAPE, outputs), {"hidden": [6]}, seed=0)
    program = Program.from_bytes(compile_model(module, SHAPE, outputs, objective=objective).data)
    constants = objective.constants(outputs, known or Known(SCALE))
    return module, program, read_values(program, module, MEAN, DEVIATION, constants)


def assert_step(module, program, values, samples, losses):
    """`losses` gives each sample's, from the module's outputs, the raw samples and the targets."""
    trained = OnnxEngine(program).train(values, samples, TrainingConfig(batch_size=len(samples), learning_rate=0.5))
    expected, x = copy.deepcopy(module), torch.from_numpy(samples.batch(slice(None)))
    loss = losses(expected(normalised(x)), x, torch.from_numpy(samples.targets(slice(None)))).mean()
    loss.backward()
    with torch.no_grad():
        for parameter in expected.parameters():
            parameter -= 0.5 * parameter.grad
    assert_same_state(program, module, trained.values, expected, tolerance=1e-4)
    assert trained.loss == pytest.approx(loss.item(), rel=1e-4)


def measured(objective, program, values, samples, train=None):
    parts = Parts(train or samples, samples, {})
    reply = Reply.decode(evaluate(Runtime(), program, values, parts, "key", EVERYTHING, None).encode())
    sums = metrics_of(program).read(reply, program, detailed=True)
    return objective.metrics(sums), sums, reply


def mean_of(_):
    return torch.tensor(SCALE[0])


def last_values(x):
    return x[:, [2, 0, 2, 0], -1]


NUMERIC = [(Regression(), mean_of), (Forecast(targets=("C", "a"), horizon=2).over(COLUMNS), last_values)]


@pytest.mark.parametrize(("objective", "trivial"), NUMERIC)
def test_numbers_are_learnt_scaled_and_missing_ones_not_at_all(objective, trivial):
    def losses(outputs, x, targets):
        scaled = ((targets - trivial(x)) / torch.tensor(SCALE[1])).nan_to_num()
        return ((outputs - scaled).square() * ~targets.isnan()).mean(1)

    assert_step(*compiled(objective, 4), numbers(), losses)


@pytest.mark.parametrize(("objective", "trivial"), NUMERIC)
def test_errors_are_in_the_datas_own_units_beside_the_trivial_ones(objective, trivial):
    (module, program, values), samples = compiled(objective, 4), numbers(1500)
    x, targets = samples.batch(slice(None)), samples.targets(slice(None))
    base = np.broadcast_to(trivial(torch.from_numpy(x)), targets.shape)
    expected = module(normalised(x)).detach().numpy() * SCALE[1] + base
    session = onnxruntime.InferenceSession(standalone(program, values, {}))
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-3)

    (metrics, sums, _), known = measured(objective, program, values, samples), ~np.isnan(targets)
    for prefix, guess in (("", expected), ("trivial_", base)):
        assert metrics[f"{prefix}rmse"] == pytest.approx(sk.root_mean_squared_error(targets[known], guess[known]), 1e-4)
        assert metrics[f"{prefix}mae"] == pytest.approx(sk.mean_absolute_error(targets[known], guess[known]), 1e-4)
    positions = sums["rows"][:, 0].astype(int)
    assert positions.tolist() == list(range(0, 1500, 5))
    np.testing.assert_allclose(sums["rows"][:, 1:], np.hstack([targets, expected])[positions], atol=1e-3)


def test_forecast_needs_its_target_among_the_features():
    with pytest.raises(EdgeflError, match='last value, but "d"'):
        Forecast(targets=("d",)).over(COLUMNS)


def errors_of(module, samples, scaled=normalised):
    z = scaled(samples.batch(slice(None)))
    return (module(z) - z.flatten(1)).square().mean(1).detach().numpy()


def test_anomaly_detector_learns_without_its_labels():
    samples = data(np.float32([[0], [1], [np.nan], [1]]))
    assert_step(*compiled(Anomaly(), 1, "autoencoder"), samples, lambda y, x, _: (y - normalised(x).flatten(1)) ** 2)


def test_alarms_are_counted_against_the_devices_own_threshold():
    objective = Anomaly(quantile=0.6, margin=1.1)
    module, program, values = compiled(objective, 1, "autoencoder")
    labels = np.random.default_rng(0).choice([0, 1, np.nan], (900, 1))
    train, held = data(np.ones((200, 1)), seed=5), data(labels)
    metrics, sums, _ = measured(objective, program, values, held, train)

    threshold = 1.1 * np.quantile(errors_of(module, train), 0.6, method="inverted_cdf")
    errors, known = errors_of(module, held), ~np.isnan(labels[:, 0])
    truth, alarms = labels[known, 0], (errors > threshold)[known]
    (quiet, false), (missed, _) = sk.confusion_matrix(truth, alarms)
    assert sums["threshold"] == pytest.approx(threshold, rel=1e-5)
    assert (metrics["false_alarms"], metrics["misses"]) == (false, missed)
    assert metrics["false_alarm_rate"] == pytest.approx(false / (false + quiet))
    assert metrics["f1"] == pytest.approx(sk.f1_score(truth, alarms))
    assert metrics["trivial_f1"] == pytest.approx(sk.f1_score(truth, np.ones_like(truth)))
    assert metrics["loss"] == pytest.approx(errors.mean(), rel=1e-4)
    np.testing.assert_allclose(sums["rows"][:, 2], errors.reshape(300, 3).max(1) / threshold, rtol=1e-4)


def test_devices_model_file_holds_its_own_scaling_and_threshold():
    module, program, values = compiled(Anomaly(own_scaling=True, quantile=1, margin=2), 1, "autoencoder")
    train = data(np.zeros((50, 1)))
    train.values[:] = 7 * train.values + 100
    x = train.batch(slice(None))
    mean, deviation = x.mean((0, 2), keepdims=True), x.std((0, 2), keepdims=True)
    errors = errors_of(module, train, lambda raw: torch.from_numpy((raw - mean) / deviation))

    shared = standalone(program, values, {})
    own = with_own_threshold(Runtime(), program, with_own_scaling(program, values, train), train)
    file = filled(shared, standalone_layout(program, shared).tobytes(), own)
    scores = onnxruntime.InferenceSession(file).run(None, {"x": x})[0][:, 0]
    np.testing.assert_allclose(scores, errors / (2 * errors.max()), 1e-3)


@pytest.mark.parametrize(("drifted", "lifted"), [(5, False), (15, True)])
def test_the_threshold_covers_a_growing_logs_newest_samples(drifted, lifted):
    module, program, values = compiled(Anomaly(quantile=0.9), 1, "autoencoder")
    train, recent = data(np.zeros((100, 1))), data(np.zeros((100, 1)), seed=1)
    recent.values[:] = MEAN[:, None]
    recent.values[-drifted:] += 30
    own = with_own_threshold(Runtime(), program, values, train, recent)
    covered = np.sort(errors_of(module, recent if lifted else train))[89]
    assert program.constant("<threshold>").view(own.constants) == pytest.approx(1.5 * covered, rel=1e-3)


def test_an_autoencoders_cause_is_each_channels_share_of_its_error():
    module, program, values = compiled(Anomaly(), 1, "autoencoder")
    x = data(np.zeros((7, 1))).batch(slice(None))
    errors = (module(normalised(x)).reshape(x.shape) - normalised(x)).square().sum(2).detach().numpy()
    cause = onnxruntime.InferenceSession(standalone(program, values, {})).run(["cause"], {"x": x})[0]
    np.testing.assert_allclose(cause, errors / errors.sum(1, keepdims=True), rtol=1e-4)


LABELS = np.array([0] * 9 + [1] * 2 + [3])


def test_balance_weighs_classes_as_scikit_learn_does():
    from sklearn.utils.class_weight import compute_sample_weight

    module, program, values = compiled(Classification(balance=True), 4, known=Known(class_counts=np.bincount(LABELS)))
    weights = torch.from_numpy(compute_sample_weight("balanced", LABELS))
    samples = data(np.eye(4)[LABELS])
    assert_step(module, program, values, samples, lambda y, _, t: weights * F.cross_entropy(y, t, reduction="none"))


def test_classifiers_figures_are_scikit_learns_and_a_false_matrix_is_rejected():
    (module, program, values), labels = compiled(Classification(), 4), np.tile(LABELS, 9)
    samples = data(np.eye(4)[labels])
    chosen = module(normalised(samples.batch(slice(None)))).argmax(1)
    metrics, sums, reply = measured(Classification(), program, values, samples)
    expected = sk.precision_recall_fscore_support(labels, chosen, average="macro", zero_division=0)
    assert [metrics[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected[:3])
    assert sums["confusion"].tolist() == sk.confusion_matrix(labels, chosen, labels=range(4)).tolist()
    reply.sections[Section.PREDICTIONS] = reply.sections[Section.PREDICTIONS][12:]
    with pytest.raises(ProtocolError, match="does not add up"):
        metrics_of(program).read(reply, program, detailed=True)


LOSSES = """
import torch
from torch.nn import functional as F

def focal(outputs, targets):
    log_share = outputs.log_softmax(1).gather(1, targets[:, None])[:, 0]
    return -((1 - log_share.exp()) ** 2) * log_share

def focal_of_rows(outputs, targets):
    log_share = (outputs.log_softmax(1) * targets).sum(1)
    return -((1 - log_share.exp()) ** 2) * log_share

def focal_from_torch(outputs, targets):
    entropy = F.cross_entropy(outputs, targets, reduction="none")
    return (1 - torch.exp(-entropy)) ** 2 * entropy

def huber(outputs, targets): return F.huber_loss(outputs, targets, reduction="none")
def reduced(outputs, targets): return F.mse_loss(outputs, targets)
def relative(outputs, targets): return (outputs - targets) ** 2 / targets.abs().sum()
def sorted_(outputs, targets): return (outputs.sort().values - targets) ** 2
def broken(outputs, targets): return outputs.nothing
"""


@pytest.fixture
def losses(tmp_path):
    (tmp_path / "loss.py").write_text(LOSSES)
    return f"{tmp_path}/loss.py:"


@pytest.mark.parametrize("name", ["focal", "focal_of_rows", "focal_from_torch"])
def test_own_loss_of_a_classifier(losses, name):
    def focal(outputs, _, targets):
        share = (outputs.softmax(1) * targets).sum(1)
        return -((1 - share) ** 2) * share.log()

    assert_step(*compiled(Classification(loss_source=losses + name), 4), data(np.eye(4)[LABELS]), focal)


def test_own_loss_of_numbers_skips_missing_targets(losses):
    def huber(outputs, _, targets):
        scaled = ((targets - mean_of(None)) / torch.tensor(SCALE[1])).nan_to_num()
        return nn.HuberLoss(reduction="none")(outputs, scaled) * ~targets.isnan()

    assert_step(*compiled(Regression(loss_source=losses + "huber"), 4), numbers(), huber)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("reduced", 'a loss for each sample.*reduction="none"'),
        ("relative", "depends on the rest of its batch"),
        ("sorted_", "The loss needs the operator aten.sort"),
        ("broken", "broken failed .* AttributeError"),
    ],
)
def test_mistakes_in_an_own_loss_are_named(losses, name, message):
    with pytest.raises(EdgeflError, match=message):
        compiled(Regression(loss_source=losses + name), 4)


def test_models_are_ranked_on_the_devices_that_measured_both():
    best = {"easy": [100, 0.1, 0.3], "hard": [100, 0.5, 1.0]}
    assert improves(best, {}) and not improves({}, best)
    assert not improves({"easy": [100, 0.12, 0.2]}, best)  # though its mean is far lower
    assert improves({"easy": [100, 0.1, 0.2]}, best)


def test_a_model_is_clearly_worse_only_beyond_chance():
    assert not clearly_worse({"a": [20, 0.2, 1]}, {"a": [20, 0.1, 1]})
    assert clearly_worse({"a": [2000, 0.2, 1]}, {"a": [2000, 0.1, 1]})
    assert [clearly_worse({"a": [2000, -1, loss]}, {"a": [2000, -1, 1.0]}) for loss in (1.1, 1.5)] == [False, True]
