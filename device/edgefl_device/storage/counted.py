"""Which samples a device has added to the fleet's sums, known by their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl_device.objectives.feature_sums import FeatureSums
from edgefl_device.support.payloads import Floats


@dataclass(frozen=True, eq=False)
class Counted:
    digest: bytes  # of the features
    keys: NDArray[np.uint64]  # in order
    trained: NDArray[np.bool_]  # it is in the training part's sums too
    answers: Floats  # what it was counted with
    sums: Sequence[FeatureSums] = ()  # as far as they are kept: of all ever counted, and of the training part

    def find(self, keys: NDArray[np.uint64]) -> NDArray[np.intp]:
        """Where each lies here, or −1."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, places, -1)

    def arrays(self) -> dict[str, NDArray[Any]]:
        packed = {"digest": self.digest} | {f"sums{index}": sums.buffer() for index, sums in enumerate(self.sums)}
        plain = {"keys": self.keys, "trained": self.trained, "answers": self.answers}
        return plain | {name: np.frombuffer(data, np.uint8) for name, data in packed.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        sums = tuple(FeatureSums.from_bytes(arrays[name].data) for name in ("sums0", "sums1") if name in arrays)
        return cls(arrays["digest"].tobytes(), arrays["keys"], arrays["trained"], arrays["answers"], sums)
