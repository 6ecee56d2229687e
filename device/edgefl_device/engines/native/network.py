"""Walks a network: gives each tensor its place, merges layers that run better together, and applies the rules."""

from collections import defaultdict
from dataclasses import replace

from edgefl_device.engines.native import layers
from edgefl_device.engines.native.layer_list import Network
from edgefl_device.engines.native.layers import Layer, Shape
from edgefl_device.engines.native.layout import Margins
from edgefl_device.engines.native.rules import RULES, recurrent, winograd
from edgefl_device.engines.native.rules.convolution import is_depthwise
from edgefl_device.engines.native.rules.pooled_convolution import can_pool, pooled_convolution
from edgefl_device.engines.native.tensors import Tensor
from edgefl_device.engines.native.writer import Backward, Step, Writer
from edgefl_kernels.training import frame

_AFTER_NORMS = ("clamp", "leaky_relu", "silu", "hardswish")  # cheap to work out again, and 0 for padding


class Walk:
    """Only what leads to the `wanted` tensors is run."""

    def __init__(self, writer: Writer, network: Network, shapes: list[Shape], wanted: set[int]) -> None:
        self._writer, self._shapes, self._wanted = writer, shapes, wanted
        self._layers: dict[int, Layer] = dict(enumerate(network.layers, 1))
        self._users: dict[int, list[int]] = defaultdict(list)
        for number, layer in reversed(list(self._layers.items())):
            if number in wanted or self._users[number]:
                for source in layer.sources:
                    self._users[source].append(number)
            else:
                del self._layers[number]
        self._cuts = [n for n, layer in self._layers.items() if isinstance(layer, layers.BatchNorm) and layer.batch]
        self._forms: dict[int, tuple[Shape, Margins]] = {}
        self._spare: dict[tuple[Shape, Margins], list[Tensor]] = defaultdict(list)
        self.tensors = {0: self._tensor(0, learnt=False)}
        self._backwards: list[tuple[Step, Backward]] = []

    def forward(self) -> None:
        writer, merged = self._writer, set[int]()
        for number, layer in self._layers.items():
            if number in merged:
                continue
            last, activation, pool = self._merge(number, layer, merged)
            sources = tuple(self.tensors[source] for source in layer.sources)
            learnt = writer.training and (
                layer.names(writer.program.weights) or any(x in writer.learnt for x in sources)
            )
            self.tensors[last] = self._staged(self._tensor(last, learnt=learnt), number, last)
            step = Step(self.tensors[last], sources, activation)
            writer.stage_values += step.values
            if isinstance(layer, layers.Convolution) and pool:
                backward = pooled_convolution(writer, layer, pool, step)
            elif isinstance(layer, layers.Convolution) and self._is_winograd(layer):
                backward = winograd.winograd(writer, layer, step)
            else:
                backward = RULES[type(layer)](writer, layer, step)
            self._release(number, layer)
            if learnt:
                writer.learnt.add(step.y)
                self._backwards.append((step, backward))

    def backward(self) -> None:
        for step, backward in reversed(self._backwards):
            self._writer.go_back(step, backward)

    def _staged(self, tensor: Tensor, maker: int, number: int) -> Tensor:
        """Under BatchNorm, only what outlasts a stage is held for the whole batch."""
        users = self._users[number]
        if not self._cuts or number in self._wanted or any(maker < cut < max(users) for cut in self._cuts):
            return tensor
        if maker not in self._cuts:
            self._writer.passing.add(tensor)
        elif len(users) == 1 and isinstance(self._layers[users[0]], layers.Convolution):
            return replace(tensor, origin=replace(tensor.origin, base=frame.PASSING))  # it is soon made again
        return tensor

    def _merge(
        self, number: int, layer: Layer, merged: set[int]
    ) -> tuple[int, layers.Activation | None, layers.Pooling | None]:
        """The last tensor of this layer and those that join it, and the activation and the pooling among them."""
        activation, pool = None, None
        functions = _AFTER_NORMS if isinstance(layer, layers.GroupNorm | layers.BatchNorm) else ("clamp",)
        clamps = isinstance(layer, layers.Convolution | layers.GroupNorm | layers.BatchNorm | layers.Add) or (
            isinstance(layer, layers.Pooling) and not layer.average
        )
        while clamps and number not in self._wanted and len(self._users[number]) == 1:
            following = self._layers[user := self._users[number][0]]
            if isinstance(following, layers.Activation) and following.function in functions and not activation:
                activation = following
            elif (
                isinstance(layer, layers.Convolution)
                and isinstance(following, layers.Pooling)
                and not pool
                and can_pool(layer, following)
                and (self._writer.training or not self._is_winograd(layer))
            ):
                pool = following
            else:
                break
            merged.add(number := user)
        return number, activation, pool

    def _is_winograd(self, layer: layers.Convolution) -> bool:
        return winograd.gains(layer, self.tensors[layer.sources[0]], self._writer.lanes)

    def _release(self, number: int, layer: Layer) -> None:
        """Without a backward pass, a tensor that has served can hold a later one of the same form."""
        for source in set(layer.sources) - self._wanted:
            if max(self._users[source]) == number and source in self._forms:
                self._spare[self._forms[source]].append(self.tensors[source])

    def _tensor(self, number: int, *, learnt: bool) -> Tensor:
        shape, maker = self._shapes[number], self._layers.get(number)
        users = [self._layers[user] for user in self._users[number]]
        needed: list[Margins] = [user.margins(shape) for user in users if isinstance(user, layers.Convolution)]
        needed.append(recurrent.MARGINS if isinstance(maker, layers.Recurrent) else (0, 0, 0, 0))
        top, left, below, right = map(max, zip(*needed, strict=True))
        only_products = all(
            isinstance(user, layers.Recurrent)
            or (isinstance(user, layers.Convolution) and not is_depthwise(user, shape[2]))
            for user in users
        )
        tight = isinstance(maker, layers.Arrange) and only_products and not learnt and number not in self._wanted
        if maker and not (self._writer.training or isinstance(maker, layers.Arrange | layers.Held)):  # they leave zeros
            self._forms[number] = form = shape, (top, left, below, right)
            if self._spare[form]:
                return self._spare[form].pop()
        return self._writer.layout.tensor(shape, (top, left, below, right), tight=tight)
