import numpy as np
import pytest
from scipy.spatial.distance import pdist

from edgefl_kernels import align_prototypes


def draw(classes, width):
    return np.random.default_rng(classes).standard_normal((classes, width))


def assert_simplex(points):
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(1 - pdist(points, "cosine"), -1 / (len(points) - 1), atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (10, 9), (10, 84), (10, 512), (100, 128)])
def test_few_classes_end_as_a_regular_simplex(shape):
    assert_simplex(align_prototypes(np.abs(draw(*shape))))  # crowded into one orthant, as after a ReLU


@pytest.mark.parametrize(("classes", "least"), [(4, (8 / 3) ** 0.5), (6, 2**0.5), (12, (2 - 2 / 5**0.5) ** 0.5)])
def test_points_on_a_sphere_reach_the_platonic_solids(classes, least):
    assert pdist(align_prototypes(draw(classes, 3))).min() == pytest.approx(least, abs=1e-4)


@pytest.mark.parametrize(
    "prototypes",
    [np.zeros((5, 8)), np.ones((5, 8)), 1 + 1e-6 * draw(5, 8), np.outer([1, 2, 0, -1], np.ones(8)), 1e-30 * draw(5, 8)],
)
def test_equal_zero_and_tiny_prototypes_separate_repeatably(prototypes):
    assert_simplex(align_prototypes(prototypes))
    np.testing.assert_array_equal(align_prototypes(prototypes), align_prototypes(prototypes))


def test_each_class_stays_nearest_to_where_it_began():
    prototypes = np.abs(draw(10, 64))
    original = prototypes.copy()
    assert (prototypes @ align_prototypes(prototypes).T).argmax(axis=1).tolist() == list(range(10))
    np.testing.assert_array_equal(prototypes, original)


def test_one_class_is_only_scaled_and_none_is_no_error():
    np.testing.assert_array_equal(align_prototypes([[3, 4]]), np.float32([[0.6, 0.8]]), strict=True)
    assert align_prototypes(np.empty((0, 4))).shape == (0, 4)


def test_one_feature_gives_signs():
    assert np.abs(align_prototypes([[2], [3], [0], [-1]])).tolist() == [[1]] * 4


@pytest.mark.parametrize(("prototypes", "cause"), [([[1, np.nan]], "is nan"), ([1, 2], "2 axes"), ([[]], "feature")])
def test_refuses(prototypes, cause):
    with pytest.raises(ValueError, match=cause):
        align_prototypes(prototypes)
