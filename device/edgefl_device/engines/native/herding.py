"""The herding kernel as machine code, which is compiled when a device first has to choose among samples."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgefl_broker import log
from edgefl_device.data.live.examples import plain_herding
from edgefl_device.engines.native.layer_list import UncoveredError
from edgefl_kernels.training.code import Address, Code, Variable
from edgefl_kernels.training.cpu import Cpu
from edgefl_kernels.training.machine import Machine

_ARRAYS, _NUMBERS = 3, 4
_WIDEST = 16  # floats in a register


def passes(target: Cpu) -> dict[str, Code]:
    code = Code()
    code.call("herding.pick", *map(Address, range(_ARRAYS)), *(Variable(_ARRAYS + slot) for slot in range(_NUMBERS)))
    return {"pick": code}


class NativeHerding:
    """Where the kernel cannot be compiled, NumPy does the same."""

    def __init__(self, target: Cpu) -> None:
        self._target = target

    def __call__(self, vectors: NDArray[np.float32], picks: int) -> NDArray[np.intp]:
        count, width = vectors.shape
        if self._machine is None or not 0 <= picks <= count:
            return plain_herding(vectors, picks)
        columns = np.zeros((width, count + -count % _WIDEST), np.float32)
        columns[:, :count] = vectors.T
        arrays = np.empty(picks, np.int64), np.square(columns).sum(axis=0), columns
        frame = np.array([*(array.ctypes.data for array in arrays), picks, count, width, columns.shape[1]], np.int64)
        self._machine.function("pick")(frame.ctypes.data)
        return arrays[0].astype(np.intp)

    @cached_property
    def _machine(self) -> Machine | None:
        from edgefl_device.engines.native.store import kernel_image  # needs Linux

        try:
            return Machine(kernel_image("herding", self._target))
        except (UncoveredError, OSError) as error:
            log.debug("Herding runs in NumPy, because %s", error)
            return None
