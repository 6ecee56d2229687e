import numpy as np
import pytest
from scipy.stats import chi2

from edgefl_broker.errors import ProtocolError
from edgefl_device.objectives.distance import Covariance, normal_distance
from edgefl_device.objectives.feature_sums import FeatureSums

RANDOM = np.random.default_rng(0)
F, Y = np.float32(1000 + RANDOM.normal(size=(60, 5))), RANDOM.normal(size=(60, 2))


def assert_of(sums, features, targets):
    features = features.astype(float)
    assert sums.count == len(features)
    np.testing.assert_allclose(sums.square(), np.cov(features.T, bias=True) * len(features), atol=2e-3)
    np.testing.assert_allclose(sums.centred_cross(), (features - features.mean(axis=0)).T @ targets, atol=1e-3)
    np.testing.assert_allclose([sums.targets, sums.squares], [targets.sum(axis=0), np.square(targets).sum(axis=0)])


def test_sums_add_and_subtract_though_the_mean_dwarfs_the_spread():
    early, late = FeatureSums.of(F[:7], Y[:7]), FeatureSums.of(F[7:], Y[7:])
    assert_of(early + late, F, Y)
    assert_of(FeatureSums.of(F, Y) - late, F[:7], Y[:7])


def test_a_corrected_target_leaves_no_trace():
    wrong = Y + (np.arange(60) < 9)[:, None]
    correction = FeatureSums.zero(5, 2).relabelled(F[:9], wrong[:9], Y[:9])
    assert_of(FeatureSums.of(F, wrong) + FeatureSums.from_bytes(correction.to_bytes()), F, Y)


def test_sums_travel_whole_and_damage_is_refused():
    data = FeatureSums.of(F, Y).to_bytes()
    assert_of(FeatureSums.from_bytes(data), F, Y)
    assert len(data) == FeatureSums.most_bytes(5, 2)
    for damaged in (data[:-1], data + b"more", data[:-4] + np.float32("nan").tobytes(), data[:8] + b"\xff" * 8):
        with pytest.raises(ProtocolError):
            FeatureSums.from_bytes(damaged)


def test_a_distance_is_mahalanobis_under_the_shrunk_covariance():
    x = RANDOM.normal(size=(50, 4)) @ RANDOM.normal(size=(4, 4))
    matrix = np.cov(x.T)
    expected = np.einsum("ij,jk,ik->i", x, np.linalg.inv(0.7 * matrix + 0.3 * np.diag(matrix.diagonal())), x)
    np.testing.assert_allclose(np.square(x @ Covariance(matrix).whitening(0.3)).sum(axis=1), expected)
    np.testing.assert_allclose(Covariance(matrix).distances(x, (0.3,))[:, 0], expected)


@pytest.mark.parametrize("width", [1, 8, 500])
def test_the_least_threshold_is_that_of_normal_noise(width):
    assert normal_distance(width, 0.99) == pytest.approx(chi2.ppf(0.99, width), rel=0.01)
