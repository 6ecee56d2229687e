"""Arrays as they travel inside blobs and replies."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgefl_broker.errors import DivergedError, ProtocolError
from edgefl_broker.protocol.replies import Reply, Section

Floats = NDArray[np.float32]

_LARGEST = 1e18  # its square still fits float32


def to_floats(values: Any) -> Floats:
    return np.asarray(values, dtype=np.float32)


def to_bytes(array: Any, dtype: DTypeLike = "<f4") -> bytes:
    return np.asarray(array, dtype=dtype).tobytes()


def to_array(data: bytes | memoryview, shape: tuple[int, ...], dtype: DTypeLike = "<f4") -> NDArray[Any]:
    """A read-only view of exactly that shape."""
    expected = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if len(data) != expected:
        raise ProtocolError(f"it has {len(data):,} bytes where {expected:,} were expected")
    return np.frombuffer(data, dtype=dtype).reshape(shape)


def bounded(values: NDArray[Any]) -> NDArray[Any]:
    largest = _LARGEST**2 if values.itemsize == 8 else _LARGEST
    if values.ndim == 1 and values.dtype == np.float32:
        with np.errstate(all="ignore"):
            if np.dot(values, values) < largest**2 / 4:  # one pass settles all but the absurd
                return values
    if values.size and not -largest < values.min() <= values.max() < largest:
        raise DivergedError("it holds NaN, infinity or a number too large to be real")
    return values


@contextmanager
def section(reply: Reply, tag: Section) -> Iterator[bytes | memoryview]:
    """A section's bytes. What is found wrong with them is said of that section."""
    name = tag.name.lower().replace("_", " ")
    if tag not in reply.sections:
        raise ProtocolError(f"its reply lacks the {name}")
    try:
        yield reply.sections[tag]
    except ProtocolError as error:
        error.args = (f"its {name} does not fit: {error}",)
        raise


def section_array(reply: Reply, tag: Section, shape: tuple[int, ...] | None, dtype: DTypeLike = "<f4") -> NDArray[Any]:
    """A section as checked numbers: of that shape, or as many as there are."""
    with section(reply, tag) as data:
        values = to_array(data, (len(data) // np.dtype(dtype).itemsize,) if shape is None else shape, dtype)
        return bounded(values) if values.dtype.kind == "f" else values.astype(np.int64)
