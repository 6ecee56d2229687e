"""Runs one output of a frozen program's graph."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from edgefl_device.engines.base import check_samples
from edgefl_device.engines.native.graphs.nodes import Nodes
from edgefl_device.engines.native.graphs.table import Table, panel_width
from edgefl_device.engines.native.layer_list import UncoveredError
from edgefl_device.engines.native.sharing import shared_out
from edgefl_device.program.filters import TIE, Bank
from edgefl_device.support.payloads import Floats
from edgefl_kernels.training.code import Address, Code, Variable
from edgefl_kernels.training.cpu import Cpu
from edgefl_kernels.training.machine import Machine

_PIECES, _PIECE_VALUES = (24, 12, 6), 1 << 17  # whole tiles of a product; what stays in a second-level cache
_THREAD_VALUES = 1 << 18  # that another thread must have to work out
_SAMPLES = 2  # its place in the frame


def passes(target: Cpu) -> dict[str, Code]:
    code = Code()
    code.call("graphs.run", Address(0), Variable(1), Variable(_SAMPLES), panel_width(target), TIE)
    return {"run": code}


class GraphRunner:
    """It takes the graph's inputs that have a row for each sample, in their order."""

    def __init__(
        self,
        graph: Any,
        output: str,
        given: Mapping[str, Floats],
        banks: tuple[Bank, ...],
        target: Cpu,
        machine: Machine,
        threads: int = 1,
    ) -> None:
        def planned(piece: int) -> _Plan:
            nodes = Nodes(table := Table(target, piece), graph, given, banks)
            return _Plan(table, [*nodes.inputs.values()], nodes.value(output), machine)

        try:
            self._values = (first := planned(1)).table.values
            piece = next((size for size in _PIECES if size * self._values <= _PIECE_VALUES), 1)
            self._plans = [planned(piece) if piece > 1 else first]
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise UncoveredError(f"its graph is not that of frozen features ({error!s:.200})") from error
        self._another = partial(planned, piece) if threads > 1 else None  # it holds the whole graph
        self._threads = threads

    def __call__(self, *inputs: Floats) -> Floats:
        plan, count = self._plans[0], len(inputs[0])
        check_samples(plan.shape, inputs[0])
        if count <= plan.piece:
            return plan.run(inputs, count).copy()
        y = np.empty((count, *plan.y.shape[1:]), np.float32)
        threads = max(1, min(self._threads, count * self._values // _THREAD_VALUES))
        while self._another and len(self._plans) < threads:
            self._plans.append(self._another())

        def work(thread: int, first: int, last: int) -> None:
            for start in range(first, last, plan.piece):
                some = slice(start, end := min(start + plan.piece, last))
                y[some] = self._plans[thread].run([x[some] for x in inputs], end - start)

        shared_out(work, count, threads)
        return y


class _Plan:
    def __init__(self, table: Table, inputs: list[Floats], y: Floats, machine: Machine) -> None:
        if len(y) != table.piece:
            raise ValueError("its output has no row for each sample")
        self.table, self.piece, self.y, self._inputs = table, table.piece, y, inputs
        self.shape = inputs[0].shape[1:]
        self._machine, self._rows = machine, np.array(table.rows, np.int64)
        frame = np.array([self._rows.ctypes.data, len(self._rows), 0], np.int64)
        self._frame, self._call = frame.data, partial(machine.function("run"), frame.ctypes.data)

    def run(self, inputs: Any, count: int) -> Floats:
        for own, x in zip(self._inputs, inputs):  # noqa: B905  # being strict takes a tenth of a small model's time
            own[:count] = x
        self._frame[_SAMPLES] = count
        self._call()
        return self.y[:count]
