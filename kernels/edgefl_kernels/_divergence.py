"""Weight divergence (Zhao et al., 2018): how far a model lies from a reference, layer by layer."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_kernels._checks import finite_array
from edgefl_kernels._jit import kernel, reads


def weight_divergence(weights: ArrayLike, reference: ArrayLike, sizes: ArrayLike) -> NDArray[np.float64]:
    """‖weights − reference‖ / ‖reference‖ for each layer of two flat vectors, whose layers have `sizes` values.

    Where the reference layer is all zeros, the ratio is 0 for an equal layer and infinite for any other.
    """
    ours = finite_array("weights", weights, np.float32, 1)
    theirs = finite_array("reference", reference, np.float32, 1)
    lengths = finite_array("sizes", sizes, np.float64, 1)
    if (lengths < 0).any() or (lengths % 1).any():
        raise ValueError("sizes must be whole numbers, none negative")
    if not ours.size == theirs.size == lengths.sum():
        raise ValueError(
            f"sizes add up to {lengths.sum():.0f}, but weights has {ours.size} values and reference {theirs.size}"
        )
    ends = lengths.cumsum().astype(np.intp)
    return np.array([relative_distance(ours[a:b], theirs[a:b]) for a, b in zip([0, *ends], ends, strict=False)])


@kernel(reads("float32"), reads("float32"), fastmath=("contract", "reassoc"))
def relative_distance(weights: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    distance = length = 0.0
    for i in range(weights.size):
        distance += (np.float64(weights[i]) - reference[i]) ** 2
        length += np.float64(reference[i]) ** 2
    return math.sqrt(distance / length) if distance else 0.0
