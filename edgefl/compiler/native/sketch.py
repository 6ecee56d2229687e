"""The layers found so far, and where each value of a torch tensor lies among their results.

Every value has an id: its tensor's number, its place in that tensor, and which of two samples it belongs to. Reshaping,
slicing or joining a torch tensor does the same to a tensor of its ids, and adds no layer. Only when a layer needs the
values in an order that no tensor has are they moved.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from edgefl_device.engines.native.layer_list import UncoveredError
from edgefl_device.engines.native.layers import MOST_VALUES, AnyLayer, Arrange, Held, Run, Shape
from edgefl_device.engines.native.tensors import Index, strided
from edgefl_device.program import Program

SAMPLES = 2
SECOND = 1 << 40  # added to the ids of the second sample. The id 0 is a zero.
_TENSOR = 1 << 24


@dataclass
class Sketch:
    program: Program
    shapes: list[Shape]
    names: dict[int, str]  # of the module's tensors, by their Python ids
    tensors: dict[str, Tensor]  # the module's, by name
    layers: list[AnyLayer] = field(default_factory=list)
    masks: int = 0
    counter: str | None = None  # of the BatchNorm that is about to run

    def add(self, layer: AnyLayer) -> int:
        """The number of its result."""
        if layer not in self.layers:
            try:
                shape = layer.result(self.program, *(self.shapes[source] for source in layer.sources))
            except ValueError as error:
                raise UncoveredError(f"has a layer that does not fit ({error})") from None
            if math.prod(shape) > MOST_VALUES:
                raise UncoveredError("has too large a tensor")
            self.layers.append(layer)
            self.shapes.append(shape)
        return self.layers.index(layer) + 1

    def name(self, tensor: Tensor) -> str:
        if id(tensor) not in self.names:
            raise UncoveredError("computes a layer's weights")
        return self.names[id(tensor)]

    def optional(self, tensor: Tensor | None) -> str | None:
        return None if tensor is None else self.name(tensor)

    def own(self, number: int) -> Tensor:
        """A tensor's ids in the first sample, as [rows, columns, channels]."""
        shape = self.shapes[number]
        return (number + 1) * _TENSOR + torch.arange(math.prod(shape)).view(shape)

    def both(self, number: int) -> Tensor:
        return torch.stack([self.own(number), self.own(number) + SECOND])

    def holder(self, ids: Tensor) -> int | None:
        """The tensor that has just these values of the first sample, in any order."""
        number = int(ids.max()) // _TENSOR - 1
        return number if number >= 0 and torch.equal(ids.flatten().sort().values, self.own(number).flatten()) else None

    def tensor(self, ids: Tensor) -> int:
        """One that holds the first sample's ids as [rows, columns, channels]."""
        if (number := self.holder(ids)) is not None and torch.equal(ids, self.own(number)):
            return number
        numbers, places = np.divmod(ids.flatten().numpy(), _TENSOR)
        runs = {}
        for source in np.unique(numbers[numbers > 0]).tolist():
            runs[source - 1] = _run(places[to := np.flatnonzero(numbers == source)], to)
        rows, columns, channels = ids.shape
        return self.add(Arrange(sources=tuple(runs), shape=(rows, columns, channels), runs=tuple(runs.values())))

    def settled(self, ids: Tensor) -> tuple[int, Tensor]:
        """A tensor that holds just these values, and their ids in it."""
        if bool((ids > 0).all()) and (number := self.holder(ids[ids < SECOND])) is not None:
            Items(ids.reshape(-1))
            return number, ids
        channels_first = ids.ndim in (3, 4) and int(ids.flatten()[1] - ids.flatten()[0]) != 1
        items = Items(ids.movedim(1, -1) if channels_first else ids)
        number = self.tensor(
            items.first.reshape(len(items.first), -1, items.first.shape[-1])
            if ids.ndim < 4
            else items.only.flatten(1, -2)
        )
        made = items.spread(self.own(number).view(items.first.shape))
        return number, made.movedim(-1, 1) if channels_first else made

    def beside(self, own: Tensor, others: Tensor) -> Tensor:
        """Ids for a view of one of the module's tensors, laid out as those others of its shape are."""
        found = [name for name, each in self.tensors.items() if storage(each) == storage(own)]
        if len(found) != 1 or not (whole := self.tensors[found[0]]).is_contiguous() or whole.storage_offset():
            raise UncoveredError("computes with a tensor that is neither a parameter nor a buffer")
        if own.requires_grad != whole.requires_grad:
            raise UncoveredError("changes its gradients")
        x, ids = self.settled(others)
        places = torch.arange(whole.numel()).as_strided(own.shape, own.stride(), own.storage_offset())
        first, second = (places[some][ids[some].argsort()].numpy() for some in (ids < SECOND, ids >= SECOND))
        if len(first) != math.prod(self.shapes[x]) or not np.array_equal(first, second):
            raise UncoveredError("mixes the samples of a batch")
        run = _run(first, np.arange(len(first)))
        return self.moved(
            ids, x, self.add(Held(sources=(), name=found[0], size=whole.numel(), shape=self.shapes[x], run=run))
        )

    def moved(self, ids: Tensor, before: int, after: int) -> Tensor:
        """The same places in another tensor."""
        return ids + (after - before) * _TENSOR


def storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _run(places: Index, to: Index) -> Run:
    axes = strided(places, to)
    if axes is None or any(min(strides) < 0 for _, strides in axes):
        raise UncoveredError("rearranges values irregularly")
    return Run(int(places[0]), int(to[0]), tuple((n, *strides) for n, strides in axes))  # type: ignore[misc]


class Items:
    """A torch tensor's entries along its first axis, each of which must belong to one sample."""

    def __init__(self, ids: Tensor) -> None:
        self._second = (ids >= SECOND).reshape(len(ids), -1).any(1)
        self.first = ids[~self._second]
        if not torch.equal(ids[self._second], self.first + SECOND * (self.first > 0)):
            raise UncoveredError("mixes the samples of a batch")

    @property
    def only(self) -> Tensor:
        if len(self.first) != 1:
            raise UncoveredError("folds other axes into the batch")
        return self.first[0]

    def spread(self, first: Tensor) -> Tensor:
        """Ids for all the entries, given new ones for those of the first sample."""
        ids = first.new_empty((len(self._second), *first.shape[1:]))
        ids[~self._second], ids[self._second] = first, first + SECOND
        return ids
