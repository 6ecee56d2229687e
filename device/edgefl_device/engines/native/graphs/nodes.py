"""From the ONNX nodes of `edgefl.features` to a table of operations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edgefl_device.engines.native.graphs.table import Table
from edgefl_device.program.filters import Bank
from edgefl_device.program.onnx_messages import array_of, attributes_of, shape_of
from edgefl_device.support.payloads import Floats
from edgefl_kernels.training import frame

_BY_VALUE = {
    **{"Add": frame.ADD, "Sub": frame.SUBTRACT, "Mul": frame.MULTIPLY, "Div": frame.DIVIDE},
    **{"Max": frame.LARGER, "Min": frame.SMALLER, "Greater": frame.ABOVE, "Where": frame.CHOOSE, "Sqrt": frame.ROOT},
    **{"IsNaN": frame.MISSING, "Log": frame.LOGARITHM, "Tanh": frame.SQUASH},
}
_REDUCTIONS = {"Sum": frame.TOTAL_OF, "Mean": frame.MEAN_OF, "Max": frame.MOST_OF, "Min": frame.LEAST_OF}
_OF_SQUARES = {"ReduceSum": frame.SQUARES_OF, "ReduceMean": frame.POWER_OF}


class Nodes:
    """`given` are the inputs that are the same for every sample. Raises ValueError or LookupError for another graph."""

    def __init__(self, table: Table, graph: Any, given: Mapping[str, Floats], banks: tuple[Bank, ...]) -> None:
        self._table, self._given = table, given
        self._makers = {node.output[0]: node for node in graph.node}
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._banks = dict(zip(self._makers["features"].input[-len(banks) :], banks, strict=True)) if banks else {}
        self.inputs = {
            one.name: table.new(table.piece, *shape_of(one)[1:]) for one in graph.input if not shape_of(one)[0]
        }
        self._known: dict[str, Floats] = dict(self.inputs)

    def value(self, name: str) -> Floats:
        if name not in self._known:
            if name in self._banks:
                self._known[name] = self._table.filters(self.value(self._signals(name)), self._banks[name])
            elif name in self._makers:
                self._known[name] = self._made(self._makers[name])
            else:
                self._known[name] = self._table.constant(self._fixed(name))
        return self._known[name]

    def _fixed(self, name: str) -> NDArray[Any]:
        return self._given[name] if name in self._given else array_of(self._stored[name])

    def _signals(self, name: str) -> str:
        """What the bank that gives these features picks its rows from."""
        for _ in self._makers:
            if (node := self._makers[name]).op_type == "Gather":
                return str(node.input[0])
            name = node.input[0]
        raise ValueError("its nodes form a ring")

    def _made(self, node: Any) -> Floats:
        if (fused := self._fused(node)) is not None:
            return fused
        table, op, options, x = self._table, node.op_type, attributes_of(node), self.value(node.input[0])
        if op in _BY_VALUE:
            return table.apply(_BY_VALUE[op], *map(self.value, node.input))
        if op == "Concat":
            return self._joined([*map(self.value, node.input)], options["axis"])
        if op == "Gemm" and options == {"transB": 1}:
            return table.apply(frame.ADD, table.product(x, self._fixed(node.input[1]).T), self.value(node.input[2]))
        match op, [*map(self._fixed, node.input[1:])]:
            case "Identity" | "Cast", []:
                return x
            case "Abs", []:
                return table.apply(frame.LARGER, x, table.apply(frame.SUBTRACT, table.constant(0), x))
            case "Relu", []:
                return table.apply(frame.LARGER, x, table.constant(0))
            case "Reshape", [shape]:
                return table.contiguous(x).reshape(shape)
            case "Transpose", []:
                return x.transpose(options["perm"])
            case "Slice", [starts, ends, axes]:
                return x.swapaxes(0, axes.item())[starts.item() : ends.item()].swapaxes(0, axes.item())
            case "Gather", [positions]:
                return table.picked(x, positions, options["axis"])
            case "MatMul", [matrix]:
                return table.product(x, matrix)
            case "Conv", _:
                return self._convolved(node)
            case _, [_] if op.removeprefix("Reduce") in _REDUCTIONS:
                return self._reduced(_REDUCTIONS[op.removeprefix("Reduce")], x, node)
        raise ValueError(f"it uses {op:.40}")

    def _fused(self, node: Any) -> Floats | None:
        """With the node before it, whose own result is then never written."""
        if (source := self._makers.get(node.input[0])) is None:
            return None
        if node.op_type in _OF_SQUARES and source.op_type == "Mul" and len(set(source.input)) == 1:
            return self._reduced(_OF_SQUARES[node.op_type], self.value(source.input[0]), node)
        return self._convolved(source, relu=True) if (source.op_type, node.op_type) == ("Conv", "Relu") else None

    def _reduced(self, operation: int, x: Floats, node: Any) -> Floats:
        y = self._table.reduce(operation, x, axis := self._fixed(node.input[1]).item())
        return np.expand_dims(y, axis) if attributes_of(node)["keepdims"] else y

    def _joined(self, parts: list[Floats], axis: int) -> Floats:
        ends, shape = np.cumsum([part.shape[axis] for part in parts]), list(parts[0].shape)
        shape[axis] = int(ends[-1])
        y = self._table.new(*shape)
        for place, part in zip(np.split(y, ends[:-1], axis), parts, strict=True):
            self._table.copy(place, part)
        return y

    def _convolved(self, node: Any, *, relu: bool = False) -> Floats:
        x, (weight,), options = self.value(node.input[0]), map(self._fixed, node.input[1:]), attributes_of(node)
        if options.keys() - {"pads", "strides"}:
            raise ValueError("it uses another kind of Conv")
        axes = x.ndim - 2
        if pads := options.get("pads"):
            whole = self._table.new(*x.shape[:2], *np.add(x.shape[2:], np.reshape(pads, (2, axes)).sum(axis=0)))
            self._table.copy(whole[tuple(map(slice, (before := [0, 0, *pads[:axes]]), np.add(before, x.shape)))], x)
            x = whole
        windows = sliding_window_view(x, weight.shape[2:], tuple(range(2, x.ndim)))
        windows = windows[(*(slice(None, None, stride) for stride in (1, 1, *options.get("strides", ()))),)]
        y = self._table.product(
            np.moveaxis(windows, 1, 1 + axes), weight.reshape(len(weight), -1).T, 1 + axes, relu=relu
        )
        return np.moveaxis(y, -1, 1)
