"""A model on the coordinator: a compiled program and its numbers."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl.support.tags import stored
from edgefl_device.objectives.fit import Fit
from edgefl_device.program import ANOMALY, Program, Values
from edgefl_device.support.payloads import Floats


@stored("Change")
@dataclass(frozen=True, eq=False)
class Change:
    """What the updates of a round come to."""

    weights: NDArray[Any]  # to add to the model's
    buffers: Floats  # to replace the model's: running statistics never pass through an optimiser


@stored("Model")
@dataclass(frozen=True, eq=False)
class Model:
    """Never changed in place. Models that evolve apart need different names."""

    name: str
    program: Program
    values: Values
    fit: bytes = b""  # of a frozen program that has been solved: the FIT blob
    personal: dict[str, float] = field(default_factory=dict)  # the devices that correct it, and under what penalty

    @property
    def weights(self) -> Floats:
        """All trainable weights, as one vector."""
        return self.values.weights

    @property
    def validated(self) -> Self:
        """As validation parts can judge it: a solved model's own weights have learnt from them."""
        if not self.fit or self.program.loss == ANOMALY:
            return self
        return replace(self.with_weights(Fit.from_bytes(self.fit, self.program).validated), fit=b"", personal={})

    def tensors(self) -> dict[str, Floats]:
        """By their slots' names, without the constants that the job gives."""
        program, values = self.program, self.values
        frozen = program.constants[len(program.given_constants) :]
        vectors = (program.weights, values.weights), (program.buffers, values.buffers), (frozen, values.constants)
        return {slot.name: slot.view(vector) for slots, vector in vectors for slot in slots}

    def with_weights(self, weights: NDArray[Any]) -> Self:
        return replace(self, values=replace(self.values, weights=weights.astype(np.float32)))

    def moved_by(self, change: Change) -> Self:
        weights = (self.weights + change.weights).astype(np.float32)
        return replace(self, values=replace(self.values, weights=weights, buffers=change.buffers))
