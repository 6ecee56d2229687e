"""The features of a frozen program."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from edgefl_broker.protocol.wire import digest_of
from edgefl_device.engines.base import check_samples
from edgefl_device.engines.native.filters import FilterBank
from edgefl_device.engines.native.layer_list import UncoveredError
from edgefl_device.engines.onnx.session import open_session, runtime_errors
from edgefl_device.program import Program, Values
from edgefl_device.program.onnx_bytes import with_initializers
from edgefl_device.support.payloads import Floats
from edgefl_kernels.training.cpu import Cpu
from edgefl_kernels.training.machine import Machine

_BYTES_AT_ONCE = 4 << 20


class Extractor:
    """Filters run on the native kernel where there is a `target`, and all else on ONNX Runtime."""

    def __init__(
        self, program: Program, target: Cpu | None, threads: int, provider: str, memory: int | None = None
    ) -> None:
        self._program, self._threads, self._provider, self._memory = program, threads, provider, memory
        self._banks: list[FilterBank] = []
        self._session: tuple[bytes, Any] | None = None
        if program.banks and target:
            from edgefl_device.engines.native.store import kernel_image  # needs Linux

            with suppress(UncoveredError, OSError):
                machine = Machine(kernel_image("filters", target))
                self._banks = [FilterBank(bank, machine) for bank in program.banks]

    def __str__(self) -> str:
        return "the native filter kernel" if self._banks else "ONNX Runtime"

    def release(self) -> None:
        self._session = None

    def features(self, values: Values, batches: Iterable[Floats]) -> Iterator[Floats]:
        """Of raw samples, in pieces that are no larger than the batches."""
        program, inputs = self._program, self._program.inputs(values)
        session, step = self._opened(values, inputs), max(1, _BYTES_AT_ONCE // program.sample_bytes)
        wanted = ["features", *(f"signals{index}" for index in range(len(self._banks)))]
        fed = {one.name: inputs[one.name] for one in session.get_inputs()[1:]}
        for x in batches:
            check_samples(program.shape, x)
            for start in range(0, len(x), step):
                with runtime_errors():
                    others, *signals = session.run(wanted, fed | {"x": x[start : start + step]})
                yield np.hstack([others, *(bank(rows) for bank, rows in zip(self._banks, signals, strict=True))])

    def _opened(self, values: Values, inputs: dict[str, Floats]) -> Any:
        """With the frozen weights built in, ONNX Runtime folds and repacks them, and runs several times as fast."""
        program, given = self._program, self._program.given_constants
        key = digest_of(np.ascontiguousarray(values.constants[sum(slot.size for slot in given) :]).data)
        if self._session is None or self._session[0] != key:
            varying = {f"constant{index}" for index in range(len(given))}
            fixed = {name: array for name, array in inputs.items() if name not in varying and "weight" not in name}
            graph = with_initializers(program.graphs["signals" if self._banks else "forward"], fixed)
            self._session = key, open_session(graph, self._threads, self._provider, frozen=True, memory=self._memory)
        return self._session[1]
