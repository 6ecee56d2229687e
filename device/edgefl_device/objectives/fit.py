"""The FIT blob: what a device needs beside a frozen model, to judge it fairly and to fit one of its own."""

from dataclasses import dataclass, fields

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl_broker.errors import ProtocolError
from edgefl_device.program import ANOMALY, Program
from edgefl_device.support.payloads import Floats, bounded

_NONE = np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Fit:
    validated: Floats  # the weights that the training parts alone give, which a validation part can judge
    penalties: Floats  # on the square of each feature's weights; 0 for a feature that is not used
    temperature: Floats  # one factor on all weights, so that the softmax of a classifier's scores means something
    covariances: Floats  # a detector's blocks, end to end: of each device's features about its own mean

    @classmethod
    def of_detector(cls, covariances: Floats) -> Self:
        return cls(_NONE, _NONE, _NONE, covariances)

    def blocks(self, program: Program) -> list[NDArray[np.float64]]:
        """A detector's covariance matrices."""
        sizes = [size for _, size in program.blocks]
        each = np.split(self.covariances.astype(np.float64), np.cumsum(np.square(sizes))[:-1])
        return [block.reshape(size, size) for block, size in zip(each, sizes, strict=True)]

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {key: np.ascontiguousarray(own, "<f4").ravel() for key, own in vars(self).items()}
        )

    @classmethod
    def from_bytes(cls, data: bytes, program: Program) -> Self:
        try:
            arrays = safetensors.numpy.load(data)
            fit = cls(*(bounded(arrays[field.name]) for field in fields(cls)))
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise ProtocolError(f"the task's fit cannot be read: {error}") from error
        squares = sum(size**2 for _, size in program.blocks)
        sizes = [0, 0, 0, squares] if program.loss == ANOMALY else [program.weight_count, program.feature_width, 1, 0]
        if [own.shape for own in vars(fit).values()] != [(size,) for size in sizes]:
            raise ProtocolError("the task's fit is of another program")
        return fit
