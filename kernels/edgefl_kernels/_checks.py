"""Turns callers' arguments into arrays that a compiled loop can trust."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Float = TypeVar("Float", np.float32, np.float64)


def real_array(name: str, values: ArrayLike, dtype: type[Float], ndim: int) -> NDArray[Float]:
    """`values` as a contiguous, aligned array, copied only when it is not one already."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} {'axis' if ndim == 1 else 'axes'}, but has shape {array.shape}")
    with np.errstate(over="ignore"):  # what overflows is infinite, and refused as such
        return np.require(array, dtype, ("C", "A"))


def finite_array(name: str, values: ArrayLike, dtype: type[Float], ndim: int) -> NDArray[Float]:
    array = real_array(name, values, dtype, ndim)
    require_finite(name, array)
    return array


def require_finite(name: str, array: NDArray[np.floating[Any]]) -> None:
    # The extremes carry any NaN or infinity, and need no mask as large as the array.
    if not (np.isfinite(array.min(initial=0)) and np.isfinite(array.max(initial=0))):
        position = tuple(np.argwhere(~np.isfinite(array))[0])
        raise ValueError(f"{name}[{', '.join(map(str, position))}] is {array[position]}, not a finite number")
