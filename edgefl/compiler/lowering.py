"""Turns a tape into an ONNX graph, one rule for each call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from edgefl.compiler.graph import BATCH, Graph, UnsupportedError, batched
from edgefl.compiler.rules import Result, Rule
from edgefl.compiler.tape import Call, Ref, Tape, leaves, mapped, results
from edgefl.compiler.tensor import Tensor
from edgefl_device.program import Mask


@dataclass(frozen=True)
class Lowered:
    onnx: bytes
    sample_bytes: int
    masks: tuple[Mask, ...]
    mask_axes: tuple[int, ...]  # where the batch lies in the tensor that torch draws for each mask


def lower(tape: Tape, rules: Mapping[str, Rule], *, training: bool) -> Lowered:
    lowering = _Lowering(tape, rules, training)
    for call in _needed(tape):
        try:
            lowering.run(call)
        except UnsupportedError as error:
            raise call.layer.refusal(str(error)) from None
        except (TypeError, ValueError, IndexError) as error:  # a form of the operator that its rule does not know
            raise call.layer.refusal(f"uses the operator {call.op} in an unusual way") from error
    graph = lowering.graph
    graph.layer = ""
    outputs = {name: lowering.tensor(ref).cast(np.float32).stored() for name, ref in tape.outputs.items()}
    masks, axes = tuple(lowering.masks), tuple(lowering.mask_axes)
    return Lowered(graph.serialize(outputs), graph.sample_bytes(outputs), masks, axes)


class _Lowering:
    def __init__(self, tape: Tape, rules: Mapping[str, Rule], training: bool) -> None:
        self._rules, self._training = rules, training
        self.graph = Graph()
        self.masks: list[Mask] = []
        self.mask_axes: list[int] = []
        self._known: dict[int, Tensor | torch.Tensor | None] = dict(tape.literals)
        for name, ref in tape.inputs.items():
            self._known[ref.index] = Tensor.of(self.graph, self.graph.input(name, ref.shape)).cast(_dtype(ref.dtype))

    def tensor(self, ref: Ref) -> Tensor:
        known = self._known[ref.index]
        if isinstance(known, torch.Tensor):
            return Tensor.constant(self.graph, known.numpy().astype(_dtype(ref.dtype)))
        if known is None:
            raise UnsupportedError("uses the positions that max pooling chose")
        return known

    def run(self, call: Call) -> None:
        name, first = call.op.overloadpacket.__name__, leaves(Ref, call.result)[0]
        self.graph.layer = call.layer.name
        if batched(math.prod(first.shape) // BATCH):
            raise UnsupportedError("compares the samples of a batch with each other (is batch_first=True missing?)")
        if call.op is torch.ops.aten.bernoulli.p:
            values = self._mask(first, call.args[1])
        elif torch.Tag.nondeterministic_seeded in call.op.tags:
            raise UnsupportedError(f"draws random numbers other than dropout's ({call.op})")
        elif self._is_constant(call):
            args, kwargs = mapped(Ref, lambda ref: self._known[ref.index], (call.args, call.kwargs))
            values = call.op(*args, **kwargs)
        elif name in self._rules:
            args = call.args[:-1] if name == "max_pool2d_with_indices_backward" else call.args  # it finds its own
            args, kwargs = mapped(Ref, self.tensor, (args, call.kwargs))
            values = self._rules[name](Result(self.graph, first.shape, _dtype(first.dtype)), *args, **kwargs)
        else:
            raise UnsupportedError(f"needs the operator {call.op}")
        self._known |= results(call, values)

    def _is_constant(self, call: Call) -> bool:
        """Whether the call gives the same for all weights and samples, so that torch can work it out now."""
        sizes = leaves(int, (call.args, call.kwargs)) + [n for ref in leaves(Ref, call.result) for n in ref.shape]
        refs = leaves(Ref, (call.args, call.kwargs))
        return all(isinstance(self._known[ref.index], torch.Tensor) for ref in refs) and not any(map(batched, sizes))

    def _mask(self, like: Ref, keep: float) -> Tensor:
        if not self._training:
            raise UnsupportedError("drops values in evaluation mode too (pass training=self.training to dropout)")
        axes = [axis for axis, size in enumerate(like.shape) if batched(size)]
        if len(axes) != 1:
            raise UnsupportedError("shares one dropout mask between the samples of a batch")
        size, outer = math.prod(like.shape) // BATCH, math.prod(like.shape[: axes[0]])
        mask = Tensor.of(self.graph, self.graph.input(f"mask{len(self.masks)}", [BATCH, size]))
        self.masks.append(Mask(size, keep))
        self.mask_axes.append(axes[0])
        return mask.reshape([BATCH, outer, size // outer]).permute(1, 0, 2).reshape(like.shape)


def _needed(tape: Tape) -> list[Call]:
    """The calls that lead to an output, and every random draw, so that masks keep torch's numbering."""
    wanted, calls = {ref.index for ref in tape.outputs.values()}, []
    for call in reversed(tape.calls):
        if call.op is torch.ops.aten.bernoulli.p or any(ref.index in wanted for ref in leaves(Ref, call.result)):
            wanted.update(ref.index for ref in leaves(Ref, (call.args, call.kwargs)))
            calls.append(call)
    return calls[::-1]


def _dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype.is_complex:
        raise UnsupportedError("computes with complex numbers")
    return np.dtype(np.float32 if dtype.is_floating_point else np.bool_ if dtype == torch.bool else np.int64)
