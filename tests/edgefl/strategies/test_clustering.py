import math

import numpy as np
import pytest

from edgefl.strategies.clustering import cluster


def around_corners(sizes, seed=0):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    return 0.9 * np.eye(10)[truth] + 0.1 * np.random.default_rng(seed).dirichlet(np.ones(10), len(truth)), truth


@pytest.mark.parametrize("count", [2, 3, 5, 8])
def test_the_elbow_finds_the_planted_groups(count):
    shares, truth = around_corners([6] * count)
    labels, centres = cluster(shares, "elbow", balance=False, seed=0)
    assert len(centres) == len(set(zip(labels, truth, strict=True))) == count


@pytest.mark.parametrize("clusters", [5, "elbow"])
@pytest.mark.parametrize("distinct", [1, 2])
def test_there_are_no_more_clusters_than_distinct_devices(clusters, distinct):
    labels, centres = cluster(np.eye(3)[np.arange(6) % distinct], clusters, balance=True, seed=0)
    assert len(centres) == len(set(labels)) == distinct


@pytest.mark.parametrize("sizes", [[14, 3, 3], [30, 1, 1, 1], [3, 1]])
def test_balancing_moves_only_the_farthest_members_of_a_cluster_over_the_cap(sizes):
    shares, _ = around_corners(sizes)
    free, centres = cluster(shares, len(sizes), balance=False, seed=0)
    capped, _ = cluster(shares, len(sizes), balance=True, seed=0)

    cap = max(math.ceil(sum(sizes) / len(sizes)), math.floor(1.2 * sum(sizes) / len(sizes)))
    distances = np.linalg.norm(shares[: sizes[0]] - centres[free[0]], axis=1)
    assert np.bincount(capped).max() == cap
    assert set(np.flatnonzero(capped != free)) == set(np.argsort(distances)[cap:])
