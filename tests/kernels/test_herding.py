import tracemalloc

import numpy as np
import pytest

from edgefl_kernels import herding_order


def by_definition(vectors, count):
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    total, order = np.zeros(vectors.shape[1]), []
    for _ in range(count):
        norms = np.linalg.norm(total + centred, axis=1)
        norms[order] = np.inf
        order.append(int(norms.argmin()))
        total += centred[order[-1]]
    return order


def draw(count, width):
    return np.random.default_rng(width).standard_normal((count, width), np.float32)


def test_worked_example():
    vectors = [(4, 0), (0, 3), (-1, -1), (2, 2), (7, 1), (0, 1)]
    assert herding_order(vectors, 6).tolist() == [3, 0, 5, 1, 4, 2]


@pytest.mark.parametrize("shape", [(1, 5), (3, 1), (11, 7), (12, 512), (13, 513), (25, 4099), (49, 9001), (300, 21)])
def test_matches_the_definition(shape):
    vectors = draw(*shape)
    vectors.flags.writeable = False
    assert herding_order(vectors, len(vectors)).tolist() == by_definition(vectors, len(vectors))


@pytest.mark.parametrize("shape", [(40, 3000), (300, 20)])
def test_adding_one_large_vector_to_all_keeps_the_order(shape):
    vectors = np.rint(draw(*shape) * 30)  # whole numbers, so that the sum is exact in float32
    shift = np.rint(draw(1, shape[1]) * 2e6)
    assert herding_order(vectors + shift, 30).tolist() == herding_order(vectors, 30).tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**-30, 2.0**100])
def test_scale_keeps_the_order(scale):
    vectors = draw(20, 100)
    assert herding_order(vectors * np.float32(scale), 20).tolist() == by_definition(vectors, 20)


@pytest.mark.parametrize("count", [14, 300])
def test_equal_vectors_are_each_picked_once_in_order(count):
    assert herding_order(np.tile(draw(1, 50), (count, 1)), count).tolist() == list(range(count))


def test_nothing_to_pick():
    assert herding_order(draw(3, 2), 0).size == herding_order(draw(0, 2), 0).size == 0


@pytest.mark.parametrize("shape", [(40, 50_000), (5000, 100)])
def test_needs_less_memory_than_the_vectors(shape):
    vectors = draw(*shape)
    herding_order(vectors, 2)
    tracemalloc.start()
    herding_order(vectors, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < vectors.nbytes / 4


@pytest.mark.parametrize(
    ("vectors", "count", "cause"),
    [
        (draw(3, 2), 4, "from 0 to the 3 vectors"),
        (draw(3, 2), -1, "count"),
        (draw(3, 2), 1.5, "whole number"),
        ([1, 2, 3], 1, "2 axes"),
        ([[1, 2], [3, np.nan]], 1, r"vectors\[1, 1\] is nan"),
        ([[np.inf, 2], [3, 4]], 1, r"vectors\[0, 0\] is inf"),
        (np.full((300, 1), np.nan), 1, "is nan"),
    ],
)
def test_refuses(vectors, count, cause):
    with pytest.raises(ValueError, match=cause):
        herding_order(vectors, count)
