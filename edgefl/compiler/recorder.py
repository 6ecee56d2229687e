"""Records the ATen operators that torch runs, backward pass included."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from edgefl.compiler.decompositions import decomposition
from edgefl.compiler.layers import Layer
from edgefl.compiler.tape import Call, Ref, Tape, leaves, mapped, results

Tensors = Mapping[str, torch.Tensor]


class EagerMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds


class Recorder(EagerMode):
    """Operators without a lowering rule are recorded as their decompositions."""

    def __init__(self, inputs: Tensors, layers: list[Layer]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._layers = layers  # the last is the one that is running
        self._tape = Tape()
        self._refs: dict[int, Ref] = {}
        self._alive: list[torch.Tensor] = []  # so that no id is used twice
        self._node_layers: dict[int, Layer] = {}
        self._tape.inputs = {name: self._new(tensor) for name, tensor in inputs.items()}
        self._variable = {ref.index for ref in self._tape.inputs.values()}

    def finish(self, outputs: Tensors) -> Tape:
        return replace(self._tape, outputs={name: self._ref(tensor) for name, tensor in outputs.items()})

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if decomposed := decomposition(func):
            with self:
                if (result := decomposed(*args, **kwargs)) is not NotImplemented:
                    return result
        arg_refs, kwarg_refs = mapped(torch.Tensor, self._ref, (args, kwargs))
        variable = any(ref.index in self._variable for ref in leaves(Ref, (arg_refs, kwarg_refs)))
        if variable and torch.Tag.data_dependent_output in func.tags:
            raise self._layer().refusal("reads a tensor's value in Python, as `.item()` and `if tensor:` do")
        result = func(*args, **kwargs)
        result_refs = mapped(torch.Tensor, self._new, result)
        if variable or torch.Tag.nondeterministic_seeded in func.tags:
            self._variable.update(ref.index for ref in leaves(Ref, result_refs))
        self._tape.calls.append(Call(func, tuple(arg_refs), kwarg_refs, result_refs, self._layer()))
        return result

    def _layer(self) -> Layer:
        """A backward call belongs to the layer whose forward call made the autograd node."""
        if node := torch._C._current_autograd_node():
            return self._node_layers.get(node._sequence_nr(), self._layers[-1])
        self._node_layers.setdefault(torch._C._autograd._get_sequence_nr() - 1, self._layers[-1])
        return self._layers[-1]

    def _new(self, tensor: torch.Tensor) -> Ref:
        ref = self._refs[id(tensor)] = Ref(len(self._alive), tuple(tensor.shape), tensor.dtype)
        self._alive.append(tensor)
        return ref

    def _ref(self, tensor: torch.Tensor) -> Ref:
        if id(tensor) not in self._refs:
            self._tape.literals[self._new(tensor).index] = tensor.detach().clone()
        return self._refs[id(tensor)]


def functional(tape: Tape) -> Tape:
    """The same computation without in-place operators: the tape replayed through torch's functionalization."""
    if not any(call.op._schema.is_mutable for call in tape.calls):
        return tape
    inputs = {name: torch.zeros(ref.shape, dtype=ref.dtype) for name, ref in tape.inputs.items()}
    layers = [Layer()]
    recorder = Recorder(inputs, layers)

    def replay(sources: dict[int, torch.Tensor]) -> Tensors:
        known = {index: tensor.clone() for index, tensor in sources.items()}

        def find(ref: Ref) -> torch.Tensor:
            return known[ref.index]

        for call in tape.calls:
            if leaves(Ref, call.result):
                layers[-1] = call.layer
                known.update(results(call, _repeat(call, *mapped(Ref, find, (call.args, call.kwargs)))))
        return {name: find(ref) for name, ref in tape.outputs.items()}

    sources = {ref.index: inputs[name] for name, ref in tape.inputs.items()} | tape.literals
    with recorder:
        outputs = torch.func.functionalize(replay)(sources)
    return recorder.finish(outputs)


def _repeat(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name = call.op.overloadpacket.__name__
    try:
        if name.endswith("_") and torch.Tag.pointwise in call.op.tags:  # torch's own way here imports SymPy
            return args[0].copy_(getattr(torch.ops.aten, name[:-1])(*args, **kwargs))
        return (torch.ops.aten.reshape if name == "_unsafe_view" else call.op)(*args, **kwargs)
    except RuntimeError as error:
        raise call.layer.refusal(f"changes a tensor in place through {call.op}") from error
