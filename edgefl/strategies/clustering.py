"""Grouping devices by their label shares, for FedConcat."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Shares = NDArray[np.float64]

MOST_CLUSTERS = 10
_SLACK = 1.2


def cluster(
    shares: Shares, clusters: int | Literal["elbow"], *, balance: bool, seed: int
) -> tuple[NDArray[np.intp], Shares]:
    """Each device's cluster, and the centres. There are never more clusters than distinct rows."""
    distinct = len(np.unique(shares, axis=0))
    count = _elbow(shares, min(distinct, MOST_CLUSTERS), seed) if clusters == "elbow" else min(clusters, distinct)
    labels, centres, _ = _k_means(shares, count, seed)
    return (_balanced(shares, labels, centres) if balance else labels), centres


def nearest(shares: Shares, centres: Shares) -> int:
    return int(np.linalg.norm(centres - shares, axis=1).argmin())


def _k_means(shares: Shares, count: int, seed: int) -> tuple[NDArray[np.intp], Shares, float]:
    from sklearn.cluster import KMeans

    found = KMeans(count, n_init=10, random_state=seed).fit(shares)
    return found.labels_.astype(np.intp), found.cluster_centers_, found.inertia_


def _elbow(shares: Shares, most: int, seed: int) -> int:
    """The count whose error lies farthest below the straight line from one cluster's error to zero past the most."""
    errors = np.array([_k_means(shares, count, seed)[2] for count in range(1, most + 1)])
    return 1 + int((np.linspace(errors[0], 0, most + 1)[:-1] - errors).argmax())


def _balanced(shares: Shares, labels: NDArray[np.intp], centres: Shares) -> NDArray[np.intp]:
    """Cap each cluster, moving its farthest members to the nearest cluster with room."""
    even = len(shares) / len(centres)
    cap, labels = max(math.ceil(even), math.floor(_SLACK * even)), labels.copy()
    distances = np.linalg.norm(shares[:, None] - centres, axis=2)
    sizes = np.bincount(labels, minlength=len(centres))
    for device in np.argsort(-distances[np.arange(len(labels)), labels], kind="stable"):
        if sizes[labels[device]] > cap:
            sizes[labels[device]] -= 1
            labels[device] = np.where(sizes < cap, distances[device], np.inf).argmin()
            sizes[labels[device]] += 1
    return labels
