"""Frozen programs, and ridge regression by scikit-learn to compare their runs with."""

import numpy as np
import onnxruntime
from scipy.linalg import inv, sqrtm
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from edgefl.coordinator.store.checkpoint import read_checkpoint
from edgefl.features import Layout, automatic_program
from edgefl.objectives import Classification, Known
from edgefl.strategies.ridge import Ridge as Strategy


def frozen(shape, objective=None, outputs=3, seed=0, **args):
    objective = objective or Classification()
    given = {"<mean>": np.zeros(shape[0]), "<deviation>": np.ones(shape[0])} | objective.constants(outputs, Known())
    return automatic_program(Layout(shape, outputs, objective, given, seed), args)


def forward(program, values, x, output="features"):
    session = onnxruntime.InferenceSession(program.graphs["forward"])
    return session.run([output], program.inputs(values) | {"x": np.float32(x)})[0]


def state_of(run):
    return read_checkpoint(run / "checkpoint.bin", Strategy()).state


def scores(file, x):
    return onnxruntime.InferenceSession(file).run(["scores"], {"x": np.float32(x)})[0]


def for_classes(z, targets, groups):
    """From the samples themselves: the last groups of 20 features whitened within classes, then all by relevance."""
    means, basis = LinearRegression().fit(targets, z).predict(targets), np.eye(z.shape[1])
    for start in range(z.shape[1] - 20 * groups, z.shape[1], 20):
        own = slice(start, start + 20)
        within = np.cov((z - means)[:, own].T, bias=True)
        within += (0.5 * within.trace() / 20 + 1e-3) * np.eye(20)
        root = inv(sqrtm(within))
        basis[own, own] = root / np.maximum((z[:, own] @ root).std(axis=0), np.linalg.norm(within, 2) ** -0.5)
    relevance = 1 / (1.1 - (means @ basis).var(axis=0))
    return basis * relevance / np.sqrt(np.mean(relevance**2))


def assert_pooled(run, x, targets):
    """The run's weights are those of scikit-learn's ridge on these samples, but for a classifier's temperature."""
    state = state_of(run)
    program, values = state.model.program, state.model.values
    used = np.concatenate([np.arange(program.feature_width)[program.spans[name]] for name in state.details["blocks"]])
    features = forward(program, values, x).astype(np.float64)
    deviations = features.std(axis=0)
    for span in program.spans.values():
        deviations[span] = np.maximum(deviations[span], 0.05 * np.median(deviations[span]))
    basis = np.diag(1 / deviations)
    if program.loss == "cross_entropy":
        basis = basis @ for_classes(features @ basis, targets, sum(bank.groups for bank in program.banks))
    reference = Ridge(alpha=state.details["penalty"]).fit(features @ basis[:, used], targets)
    weight = program.weights[0].view(values.weights) * deviations
    expected = np.atleast_2d(reference.coef_) @ basis[:, used].T * deviations
    temperature = np.vdot(weight, expected) / np.vdot(expected, expected) if program.loss == "cross_entropy" else 1
    assert state.details["samples"] == len(x)
    np.testing.assert_allclose(weight / temperature, expected, atol=2e-3 * np.abs(expected).max())
    outputs = features @ program.weights[0].view(values.weights).T + program.weights[1].view(values.weights)
    predicted = reference.predict(features @ basis[:, used]).reshape(len(x), -1)
    np.testing.assert_allclose(outputs / temperature, predicted, atol=2e-3)


def ridge_scores(features, labels, shrinkage, others):
    ridge = make_pipeline(StandardScaler(), Ridge(alpha=shrinkage * len(labels)))
    return ridge.fit(np.float64(features), np.eye(int(max(labels)) + 1)[labels]).predict(np.float64(others))


def assert_proportional(actual, expected):
    actual = np.asarray(actual)
    temperature = np.vdot(actual, expected) / np.vdot(expected, expected)
    assert temperature >= 1.99
    np.testing.assert_allclose(actual / temperature, expected, atol=2e-3)
