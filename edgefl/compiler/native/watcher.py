"""Follows a module's calls of torch, and turns each into layers or into a rearrangement of ids."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from edgefl.compiler.native import attention, norms, pointwise, recurrent, spatial  # noqa: F401  # they fill FUNCTIONS
from edgefl.compiler.native.functions import FUNCTIONS, only_if
from edgefl.compiler.native.sketch import Sketch, storage
from edgefl.compiler.tape import leaves, mapped
from edgefl_device.engines.native.layer_list import UncoveredError

_REARRANGING = {
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "swapaxes", "movedim"),
    *("getitem", "narrow", "select", "chunk", "split", "unbind", "cat", "concat", "stack", "pad", "unfold", "get"),
    *("contiguous", "clone", "expand", "repeat", "view_as", "reshape_as", "expand_as", "pixel_shuffle"),
}
_ASKING = {"size", "dim", "len", "numel", "is_contiguous", "is_floating_point", "zeros_like", "new_zeros", "hash"}


class Watcher(TorchFunctionMode):
    def __init__(self, sketch: Sketch, x: Tensor) -> None:
        super().__init__()
        self._sketch = sketch
        self._known = {id(x): (x, sketch.both(0).view(x.shape))}  # holding a tensor keeps its id from being reused
        self.log_shares: set[int] = set()  # the storages of log_softmax's results, whose ids are those of its input

    def ids(self, tensor: Tensor) -> Tensor:
        only_if(id(tensor) in self._known, "uses a value that the engine does not keep")
        return self._known[id(tensor)][1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__.strip("_")
        tensors = leaves(Tensor, (args, kwargs))
        if not any(id(tensor) in self._known for tensor in tensors):
            self._watch_own(name, tensors)
            return func(*args, **kwargs)
        versions = [tensor._version for tensor in tensors]
        result = func(*args, **kwargs)
        if name in _ASKING or (name == "get" and not isinstance(result, Tensor)):
            return result
        only_if(torch.is_grad_enabled() or not any(each.requires_grad for each in tensors), "changes its gradients")
        only_if(name != "get" or result.requires_grad == tensors[0].requires_grad, "changes its gradients")
        try:
            ids = self._follow(name, func, args, kwargs, result)
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            raise UncoveredError(f"calls {name} in an unusual way") from error
        for changed in (tensor for tensor, before in zip(tensors, versions, strict=True) if tensor._version != before):
            self._known = {key: pair for key, pair in self._known.items() if storage(pair[0]) != storage(changed)}
        for tensor, own in zip(leaves(Tensor, result), [ids] if isinstance(ids, Tensor) else ids, strict=False):
            if own is not None:
                only_if(own.shape == tensor.shape, f"calls {name} in an unusual way")
                self._known[id(tensor)] = tensor, own
        return result

    def _follow(self, name: str, func: Any, args: Any, kwargs: Any, result: Any) -> Any:
        def known(tensor: Tensor) -> Tensor:
            only_if(
                id(tensor) in self._known or tensor.is_floating_point() or name == "getitem", "computes with integers"
            )
            return self._known.get(id(tensor), (None, tensor))[1]

        def or_zeros(tensor: Tensor) -> Tensor:
            if id(tensor) in self._known or not tensor.is_floating_point():
                return known(tensor)
            if storage(tensor) not in map(storage, self._sketch.tensors.values()) and not tensor.any():
                return tensor.long()
            only_if(name in ("cat", "concat"), "joins a tensor of its own to the samples")
            other = next(self.ids(each) for each in args[0] if id(each) in self._known)
            first = other.narrow(kwargs.get("dim", args[1] if len(args) > 1 else 0), 0, 1)
            only_if(first.shape == tensor.shape, "joins a tensor of its own to the samples")
            return self._sketch.beside(tensor, first)

        if name in ("to", "float", "type", "type_as") and result is args[0]:
            return self.ids(result)
        if name in _REARRANGING:
            only_if(name != "pad" or not kwargs.get("value", args[3] if len(args) > 3 else 0), "pads with a number")
            index = (
                args[1:] if name == "getitem" and not leaves(Tensor, args[1:]) else mapped(Tensor, or_zeros, args[1:])
            )
            only_if(
                storage(result if isinstance(result, Tensor) else result[0]) in self.log_shares or not self.log_shares,
                "goes on after log_softmax",
            )
            return func(mapped(Tensor, or_zeros, args[0]), *index, **kwargs)
        only_if(not self.log_shares, "goes on after log_softmax")
        if name == "log_softmax" and result.ndim == 2 and kwargs.get("dim", args[-1]) in (1, -1):
            self.log_shares.add(storage(result))
            return self.ids(args[0])
        only_if(name in FUNCTIONS, f"calls {name}")
        if name not in pointwise.ARITHMETIC:
            self.ids(args[0])
        return FUNCTIONS[name](self._sketch, *mapped(Tensor, known, args), **mapped(Tensor, known, kwargs))

    def _watch_own(self, name: str, tensors: list[Tensor]) -> None:
        """All that a module may do with its buffers is to count BatchNorm's batches."""
        own = self._sketch.names.get(id(tensors[0])) if tensors else None
        if any(slot.name == own for slot in self._sketch.program.buffers):
            only_if(name in ("add", "get"), "reads its buffers in Python")
            self._sketch.counter = own if name == "add" else self._sketch.counter
