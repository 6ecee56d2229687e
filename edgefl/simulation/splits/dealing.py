"""The ways of dealing samples out that every kind of split is made of.

Each returns an owner for every sample, so a split is disjoint and complete by construction.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.intp]


def sorted_by(keys: Indices, rng: Generator) -> Indices:
    """The positions in order of their key, and in random order among equal keys."""
    order = rng.permutation(len(keys))
    return order[np.argsort(keys[order], kind="stable")]


def consecutive(items: int, groups: int) -> Indices:
    """The group of each item, for near-equal runs with the longer ones first."""
    size, longer = divmod(items, groups)
    return np.repeat(np.arange(groups), size + (np.arange(groups) < longer))


def apportion(total: int, shares: ArrayLike) -> Indices:
    """Whole numbers in proportion to the shares, which add up to the total."""
    running = np.cumsum(shares, dtype=np.float64)
    cuts: Indices = np.rint(running / running[-1] * total).astype(np.intp)
    return np.diff(cuts, prepend=0)


def deal_counts(labels: Indices, counts: Indices, rng: Generator) -> Indices:
    """Give owner k `counts[k, c]` random samples of class c."""
    owners, classes = counts.shape
    owner = np.empty(len(labels), np.intp)
    owner[sorted_by(labels, rng)] = np.repeat(np.tile(np.arange(owners), classes), counts.T.ravel())
    return owner


def deal_within(labels: Indices, sample_groups: Indices, device_groups: Indices, rng: Generator) -> Indices:
    """Deal each group's samples to its devices like cards, so that their sizes and class counts differ by 1 at most."""
    order = sorted_by(sample_groups * (labels.max() + 1) + labels, rng)
    groups = sample_groups[order]
    turn = np.arange(len(order)) - np.searchsorted(groups, groups)
    members = np.argsort(device_groups, kind="stable")
    first_member = np.searchsorted(device_groups[members], groups)
    owner = np.empty(len(labels), np.intp)
    owner[order] = members[first_member + turn % np.bincount(device_groups)[groups]]
    return owner
