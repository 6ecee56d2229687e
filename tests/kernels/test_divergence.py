import numpy as np
import pytest

from edgefl_kernels import weight_divergence


def test_matches_the_definition_for_each_layer():
    weights, reference = np.random.default_rng(0).standard_normal((2, 1104), np.float32)
    layers = [slice(0, 1000), slice(1000, 1001), slice(1001, None)]
    expected = [np.linalg.norm((weights - reference)[at]) / np.linalg.norm(reference[at]) for at in layers]
    np.testing.assert_allclose(weight_divergence(weights, reference, [1000, 1, 103]), expected, rtol=1e-6)


def test_reference_layer_of_zeros():
    assert weight_divergence([0, 0, 1], [0, 0, 0], [2, 0, 1]).tolist() == [0, 0, np.inf]


@pytest.mark.parametrize(
    ("reference", "sizes", "cause"),
    [
        ([1, 2], [3], "reference 2"),
        ([1, 2, 3], [2, 2], "add up to 4"),
        ([1, 2, 3], [4, -1], "negative"),
        ([1, 2, 3], [1.5, 1.5], "whole"),
        ([1, 2, np.inf], [3], "finite"),
    ],
)
def test_refuses(reference, sizes, cause):
    with pytest.raises(ValueError, match=cause):
        weight_divergence([1, 2, 3], reference, sizes)
