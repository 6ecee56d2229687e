import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance, wasserstein_distance_nd

from edgefl_kernels import histogram_emd, label_emd, pairwise_label_emd


def draw(devices, classes):
    return np.random.default_rng(devices).integers(1, 50, (devices, classes))


def test_label_emd_of_iid_two_class_and_one_class_devices():
    counts = [[6] * 10, [30, 30] + [0] * 8, [0] * 9 + [60]]
    np.testing.assert_allclose(label_emd(counts, [0.1] * 10), [0, 1.6, 1.8], atol=1e-12)


def test_label_emd_is_the_transport_cost_between_labels_two_apart():
    reference, *counts = draw(4, 5)
    corners = np.eye(5) * np.sqrt(2)
    expected = [wasserstein_distance_nd(corners, corners, row, reference) for row in counts]
    np.testing.assert_allclose(label_emd(counts, reference), expected)


def test_adding_balanced_samples_shrinks_label_emd_in_proportion():
    counts, balanced = draw(40, 10), np.full(10, 3)
    own = counts.sum(axis=1)
    np.testing.assert_allclose(label_emd(counts + balanced, balanced), label_emd(counts, balanced) * own / (own + 30))


def test_histogram_emd_matches_scipy():
    reference, *counts = draw(41, 32)
    expected = [wasserstein_distance(range(32), range(32), row, reference) for row in counts]
    np.testing.assert_allclose(histogram_emd(counts, reference / reference.sum()), expected)


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (31, 10), (32, 2), (101, 100)])
def test_all_pairs_match_scipy_and_are_symmetric(shape):
    counts = draw(*shape)
    shares = counts / counts.sum(axis=1, keepdims=True)
    distances = pairwise_label_emd(np.asfortranarray(counts))
    np.testing.assert_allclose(distances, cdist(shares, shares, "cityblock"))
    np.testing.assert_array_equal(distances, distances.T)


@pytest.mark.parametrize("distance", [label_emd, histogram_emd])
@pytest.mark.parametrize(
    ("counts", "reference", "cause"),
    [
        ([[1, 2]], [1, 2, 3], "2 columns, but reference has 3"),
        ([[1, 2], [0, 0]], [1, 1], "row 1 of counts adds up to 0"),
        ([[1, 2]], [0, 0], "reference adds up to 0"),
        ([[3, -2]], [1, 1], "negative"),
        ([[1, np.nan]], [1, 1], r"counts\[0, 1\] is nan"),
        ([1, 2], [1, 1], "2 axes"),
    ],
)
def test_refuses(distance, counts, reference, cause):
    with pytest.raises(ValueError, match=cause):
        distance(counts, reference)
