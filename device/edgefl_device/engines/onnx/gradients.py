"""The gradient of one batch, summed over its pieces."""

import math

import numpy as np
from numpy.typing import NDArray

from edgefl_device.engines.batches import sample_inputs
from edgefl_device.engines.label_offset import offset_bias
from edgefl_device.engines.onnx.session import BoundRun, Session
from edgefl_device.program import Program, Values


class Gradients:
    """Runs the training graph on `values`, whose weights the caller changes in place between batches."""

    def __init__(
        self,
        program: Program,
        session: Session,
        values: Values,
        offsets: NDArray[np.float32] | None = None,
    ) -> None:
        self._program, self._session, self._values = program, session, values
        self._offsets, self._offset_bias = offsets, np.empty(program.outputs, np.float32)
        self.gradient = np.empty_like(values.weights)
        self.loss = 0.0  # summed over every sample so far
        self._piece = np.empty_like(values.weights)  # never touched, so never resident, while batches run whole
        self._buffers = np.empty_like(values.buffers)
        self._scale, self._loss = np.empty(1, np.float32), np.empty(1, np.float32)
        self._runs: dict[tuple[int, bool], tuple[list[NDArray[np.float32]], BoundRun]] = {}

    def add(self, inputs: list[NDArray[np.float32]], scale: float, first: bool) -> None:
        """Add `scale` times these samples' gradient; the first piece of a batch starts afresh."""
        key = len(inputs[0]), first
        if key not in self._runs:
            self._runs[key] = self._bind(*key)
        bound, run = self._runs[key]
        for target, rows in zip(bound, inputs, strict=True):
            target[...] = rows
        self._scale[0] = scale
        if self._offsets is not None:
            np.add(offset_bias(self._program).view(self._values.weights), self._offsets, out=self._offset_bias)
        run()
        self.loss += self._loss.item()
        if not first:
            self.gradient += self._piece
        if self._program.buffers:
            self._values.buffers[...] = self._buffers

    def norm(self) -> float:
        """The gradient's, summed in float64."""
        return math.sqrt(np.einsum("i,i", self.gradient, self.gradient, dtype=np.float64))

    def _bind(self, count: int, first: bool) -> tuple[list[NDArray[np.float32]], BoundRun]:
        program, gradient = self._program, self.gradient if first else self._piece
        rows = {name: np.empty((count, *shape), np.float32) for name, shape in sample_inputs(program).items()}
        outputs = {"loss": self._loss}
        outputs |= {f"gradient{index}": slot.view(gradient) for index, slot in enumerate(program.weights)}
        outputs |= {f"new_buffer{index}": slot.view(self._buffers) for index, slot in enumerate(program.buffers)}
        inputs = {**rows, "scale": self._scale, **program.inputs(self._values)}
        if self._offsets is not None:
            inputs[f"weight{program.weights.index(offset_bias(program))}"] = self._offset_bias
        return list(rows.values()), BoundRun(self._session, inputs, outputs)
