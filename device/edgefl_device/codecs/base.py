"""What every codec is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import edgefl_kernels as kernels
from edgefl_broker.protocol.capabilities import NOTHING, Capabilities
from edgefl_broker.protocol.tasks import CodecId
from edgefl_device.support.payloads import Floats


class Packed(Protocol):
    """A vector as some codec decoded it."""

    @property
    def size(self) -> int: ...


class Codec(ABC):
    id: CodecId
    lossless = False  # otherwise the sender keeps what was dropped, and adds it to the next vector
    needs: Capabilities = NOTHING
    fallback = CodecId.FLOAT32  # for the devices that lack what it needs

    @abstractmethod
    def encode(self, values: Floats) -> tuple[bytes, Floats]:
        """The bytes, and what the receiver will make of them."""

    @abstractmethod
    def decode(self, data: bytes | memoryview, size: int) -> Packed:
        """Raises ProtocolError unless the bytes hold that many plausible values."""

    def read(self, data: bytes | memoryview, size: int) -> Floats:
        """Decode and expand, as a device does: never with Numba, and to the same bits on every machine."""
        return self.expand(self.decode(data, size))

    @abstractmethod
    def most_bytes(self, size: int) -> int: ...

    @abstractmethod
    def made(self, vector: Packed) -> bool:
        """Whether `decode` gives vectors like this one."""

    @abstractmethod
    def expand(self, vector: Any) -> Floats: ...

    @abstractmethod
    def scaled(self, vector: Any, factor: np.float32) -> Packed: ...

    def norm(self, vector: Any) -> float:
        return kernels.update_norm(vector)

    def fold(self, total: NDArray[np.float64], vectors: Sequence[Any], weights: Sequence[float]) -> None:
        """Add the weighted vectors to the total, without expanding them."""
        kernels.accumulate_many(total, vectors, weights)
