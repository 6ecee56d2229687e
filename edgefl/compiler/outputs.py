"""Finds the outputs in whatever a module returns."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch

from edgefl.compiler.graph import Shape
from edgefl.objectives import Objective
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError

_USUAL_NAMES = ("logits", "scores", "out", "output", "outputs", "prediction", "reconstruction")
_RESHAPES = ("View", "Squeeze", "Unsqueeze", "Select", "Reshape", "UnsafeView")
_LEAST_SHARE = 1e-7


class Chooser:
    def __init__(self, objective: Objective, shape: Shape, outputs: int) -> None:
        self._objective, self._shapes = objective, objective.module_shapes(shape, outputs)
        self._warned = self._is_probability = False

    def __call__(self, returned: Any, count: int) -> torch.Tensor:
        """A row for each of that many samples, in the shape that the objective takes."""
        tensor = self._pick(returned, count)
        if tensor.shape[1:] == self._shapes[0]:
            return tensor
        if not self._objective.labelled:
            return tensor.reshape(count, *self._shapes[0])
        self._is_probability |= _ends_in_sigmoid(tensor)
        second = tensor.reshape(count, 1)
        if self._is_probability:
            return torch.cat([1 - second, second], 1).clamp(min=_LEAST_SHARE).log()
        return torch.cat([torch.zeros_like(second), second], 1)  # their softmax is the one logit's sigmoid

    def _pick(self, returned: Any, count: int) -> torch.Tensor:
        tensors = _tensors(returned)
        for shape in self._shapes:
            if fitting := [name for name, tensor in tensors.items() if tensor.shape == (count, *shape)]:
                chosen = next((name for name in _USUAL_NAMES if name in fitting), fitting[0])
                if len(fitting) > 1 and not self._warned:
                    log.warning("The model returns several tensors that fit. Only [%r] is trained and used.", chosen)
                    self._warned = True
                return tensors[chosen]
        shapes = " and ".join(str(list(tensor.shape)) for tensor in tensors.values())
        got = f"a {type(returned).__name__}{shapes and ' of the shapes '}{shapes}"
        wanted = " × ".join(map(str, self._shapes[0]))
        raise EdgeflError(
            f"The model must return {wanted} {self._objective.outputs_are} for each sample, but for {count} samples "
            f"it returned {f'the shape {shapes}' if isinstance(returned, torch.Tensor) else got}."
        )


def _tensors(returned: Any) -> dict[Any, torch.Tensor]:
    if is_dataclass(returned):
        returned = {each.name: getattr(returned, each.name) for each in fields(returned)}
    if not isinstance(returned, Mapping):
        returned = dict(enumerate(returned if isinstance(returned, tuple | list) else [returned]))
    return {name: each for name, each in returned.items() if isinstance(each, torch.Tensor)}


def _ends_in_sigmoid(tensor: torch.Tensor) -> bool:
    node = tensor.grad_fn
    while node is not None and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith("Sigmoid")
