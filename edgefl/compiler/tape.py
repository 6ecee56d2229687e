"""Records the ATen operators that torch runs, backward pass included, as a flat list of calls."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from edgefl.compiler.decompositions import decomposition
from edgefl.compiler.graph import BATCH, Shape
from edgefl.compiler.refusal import describe, refusal

Tensors = Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Ref:
    """One tensor on a tape."""

    index: int
    shape: Shape
    dtype: torch.dtype


@dataclass(frozen=True)
class Call:
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    layer: str


@dataclass
class Tape:
    inputs: dict[str, Ref] = field(default_factory=dict)
    literals: dict[int, torch.Tensor] = field(default_factory=dict)  # tensors that are written in the model's code
    calls: list[Call] = field(default_factory=list)
    outputs: dict[str, Ref] = field(default_factory=dict)


def mapped(kind: type, function: Callable[[Any], Any], tree: Any) -> Any:
    """The tree with the function applied to each leaf of that kind."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, list | tuple):
        return [mapped(kind, function, each) for each in tree]
    if isinstance(tree, dict):
        return {key: mapped(kind, function, each) for key, each in tree.items()}
    return tree


def leaves(kind: type, tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(kind, found.append, tree)
    return found


def results(call: Call, values: Any) -> dict[int, Any]:
    """What a call returned, by the index of each result."""
    pairs = zip(call.result, values, strict=True) if isinstance(call.result, list) else [(call.result, values)]
    return {ref.index: value for ref, value in pairs if isinstance(ref, Ref)}


class EagerMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds


class Recorder(EagerMode):
    """Operators without a lowering rule are recorded as their decompositions."""

    def __init__(self, inputs: Tensors) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.layers = ["The model"]
        self._tape = Tape()
        self._refs: dict[int, Ref] = {}
        self._alive: list[torch.Tensor] = []  # so that no id is used twice
        self._node_layers: dict[int, str] = {}
        self._tape.inputs = {name: self._new(tensor) for name, tensor in inputs.items()}
        self._variable = {ref.index for ref in self._tape.inputs.values()}

    def finish(self, outputs: Tensors) -> Tape:
        return replace(self._tape, outputs={name: self._ref(tensor) for name, tensor in outputs.items()})

    @contextmanager
    def watching(self, module: nn.Module) -> Iterator[None]:
        """Note which of the module's layers makes each call."""
        names = {layer: describe(name, layer) for name, layer in module.named_modules()}
        hooks = [layer.register_forward_pre_hook(lambda each, _: self.layers.append(names[each])) for layer in names]
        hooks += [layer.register_forward_hook(lambda *_: self.layers.__delitem__(-1)) for layer in names]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if decomposed := decomposition(func):
            with self:
                if (result := decomposed(*args, **kwargs)) is not NotImplemented:
                    return result
        arg_refs, kwarg_refs = mapped(torch.Tensor, self._ref, (args, kwargs))
        variable = any(ref.index in self._variable for ref in leaves(Ref, (arg_refs, kwarg_refs)))
        if variable and torch.Tag.data_dependent_output in func.tags:
            raise refusal(self._layer(), "reads a tensor's value in Python, as `.item()` and `if tensor:` do")
        result = func(*args, **kwargs)
        result_refs = mapped(torch.Tensor, self._new, result)
        if variable or torch.Tag.nondeterministic_seeded in func.tags:
            self._variable.update(ref.index for ref in leaves(Ref, result_refs))
        self._tape.calls.append(Call(func, tuple(arg_refs), kwarg_refs, result_refs, self._layer()))
        return result

    def _layer(self) -> str:
        """A backward call belongs to the layer whose forward call made the autograd node."""
        if node := torch._C._current_autograd_node():
            return self._node_layers.get(node._sequence_nr(), self.layers[-1])
        self._node_layers.setdefault(torch._C._autograd._get_sequence_nr() - 1, self.layers[-1])
        return self.layers[-1]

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
    recorder = Recorder(inputs)

    def replay(sources: dict[int, torch.Tensor]) -> Tensors:
        known = {index: tensor.clone() for index, tensor in sources.items()}
        for call in tape.calls:
            if leaves(Ref, call.result):
                recorder.layers = [call.layer]
                args, kwargs = mapped(Ref, lambda ref: known[ref.index], (call.args, call.kwargs))
                op = torch.ops.aten.reshape if call.op is torch.ops.aten._unsafe_view.default else call.op
                known.update(results(call, op(*args, **kwargs)))
        return {name: known[ref.index] for name, ref in tape.outputs.items()}

    sources = {ref.index: inputs[name] for name, ref in tape.inputs.items()} | tape.literals
    with recorder:
        outputs = torch.func.functionalize(replay)(sources)
    return recorder.finish(outputs)


def any_batch(tapes: Mapping[int, Tape]) -> Tape:
    """One tape for every batch size, from those of two: numbers that grew with the batch become BATCH multiples."""
    (small, first), (large, second) = tapes.items()

    def merged(one: Any, other: Any) -> Any:
        if isinstance(one, Ref) and isinstance(other, Ref) and one.index == other.index:
            if one.index in first.literals and one.shape != other.shape:
                raise ValueError
            return replace(one, shape=tuple(merged(one.shape, other.shape)))
        if isinstance(one, list | tuple):
            return [merged(*pair) for pair in zip(one, other, strict=True)]
        if isinstance(one, dict):
            return {key: merged(one[key], other[key]) for key in one}
        if one == other or repr(one) == repr(other):
            return one
        if isinstance(one, int | float) and one * large == other * small and one % small == 0:
            return int(one) // small * BATCH
        raise ValueError

    calls = []
    for one, other in zip(first.calls, second.calls, strict=False):
        try:
            calls.append(Call(*merged(list(vars(one).values()), list(vars(other).values()))))
        except (ValueError, TypeError, KeyError):
            reason = (
                "changes from batch to batch, as when it reads a tensor's values in Python or lacks batch_first=True"
            )
            raise refusal(one.layer, reason) from None
    return Tape(merged(first.inputs, second.inputs), first.literals, calls, merged(first.outputs, second.outputs))
