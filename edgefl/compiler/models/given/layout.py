"""How a sample, whose channels come first, goes into a file that was made for another layout."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper
from torch import Tensor

from edgefl.compiler.models.given.graphs import constants, readers, store
from edgefl.support.plaintext import listed
from edgefl_broker.errors import EdgeflError
from edgefl_device.data.names import name_key

_COLOURS = 3


@dataclass(frozen=True)
class Intake:
    """The file's one input."""

    source: onnx.ValueInfoProto
    shape: tuple[int, ...]  # of a sample, as the data has it
    sizes: tuple[int, ...]  # and as the file takes it
    batch: int  # 0 if any
    channels_last: bool

    def arranged(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, *self.shape)
        return (x.movedim(1, -1) if self.channels_last else x).reshape(-1, *self.sizes)

    def restored(self, y: Tensor) -> Tensor:
        """The reverse, for a rebuilt sample."""
        if not self.channels_last or y.shape[1:].numel() != math.prod(self.shape):
            return y
        return y.reshape(-1, *self.shape[1:], self.shape[0]).movedim(-1, 1)


def find_intake(model: onnx.ModelProto, shape: Sequence[int], columns: Sequence[str], layout: str | None) -> Intake:
    source = _one_input(model.graph, columns)
    batch, *sizes = [size.dim_value for size in source.type.tensor_type.shape.dim] or [0, *shape]
    first, last = _fitted(sizes, shape), _fitted(sizes, [*shape[1:], shape[0]])
    if shape[0] == 1 or math.prod(shape[1:]) == 1:  # both layouts are one
        first, last = first or last, None
    elif first and last:
        layout = layout or _evident(model, source, len(sizes) == 1, shape, columns)
        first, last = (None, last) if layout == "channels-last" else (first, None)
    elif layout and (first or last) and bool(last) != (layout == "channels-last"):
        raise EdgeflError(f'it takes samples of shape {sizes}, which are not "{layout}". Leave model.layout out')
    if not (fitted := first or last):
        raise EdgeflError(f"it takes samples of shape {sizes}, and the data's have the shape {list(shape)}")
    return Intake(source, tuple(shape), fitted, batch, channels_last=not first)


def _fitted(sizes: Sequence[int], shape: Sequence[int]) -> tuple[int, ...] | None:
    """The file's sizes, with those that it leaves open, if they hold that shape in its order."""
    if len(sizes) == len(shape):
        sizes = [size or ours for size, ours in zip(sizes, shape, strict=True)]
    theirs, ours = ([size for size in each if size != 1] for each in (sizes, shape))
    return tuple(sizes) if theirs == ours or list(sizes) == [math.prod(shape)] else None


def _evident(
    model: onnx.ModelProto, source: onnx.ValueInfoProto, flat: bool, shape: Sequence[int], columns: Sequence[str]
) -> str:
    """Where the sizes allow both. Arrays without names go in as their owner laid them out."""
    if not columns and not (len(shape) == 3 and shape[0] == _COLOURS):
        return "channels-first"
    if not flat and any(node.op_type == "Conv" for node in readers(model.graph)[source.name]):
        return "channels-first"
    if not flat and model.producer_name == "tf2onnx":
        return "channels-last"
    a, b = (columns or "rgb")[:2]
    raise EdgeflError(
        f"the file does not say in which order it takes the values of a sample of the shape {list(shape)}. Set "
        f'model.layout = "channels-last" if they were {"flattened" if flat else "given"} as {a}, {b}, …, {a}, {b}, …, '
        f'as Keras and the rows of a table have them, or "channels-first" for {a}, {a}, …, {b}, {b}, …, as in torch'
    )


def _one_input(graph: onnx.GraphProto, columns: Sequence[str]) -> onnx.ValueInfoProto:
    """A model that was exported from a data frame has an input for each column. Those are taken from one."""
    stored = constants(graph)
    inputs: list[onnx.ValueInfoProto] = [each for each in graph.input if each.name not in stored]
    if len(inputs) == 1:
        return inputs[0]
    types = [each.type.tensor_type for each in inputs]
    if not inputs or not columns or any([size.dim_value for size in each.shape.dim[1:]] != [1] for each in types):
        lost = any("normalization" in each.name for each in inputs)
        raise EdgeflError(
            f"it has {len(inputs)} inputs, and must have one, for a batch of samples"
            + ". Keras left out the mean of its Normalization layer: export it without that layer" * lost
        )
    places = {_identifier(name): place for place, name in enumerate(columns)}
    if absent := [each.name for each in inputs if _identifier(each.name) not in places]:
        raise EdgeflError(f"it takes the column {listed(absent, 10)}, and the data has {listed(columns, 10)}")
    source = helper.make_tensor_value_info("samples", onnx.TensorProto.FLOAT, [None, len(columns)])
    for each, kind in zip(inputs, types, strict=True):
        place = store(graph, f"{each.name}/place", np.array([places[_identifier(each.name)]]))
        graph.node.insert(0, helper.make_node("Cast", [f"{each.name}/column"], [each.name], to=kind.elem_type))
        graph.node.insert(0, helper.make_node("Gather", [source.name, place], [f"{each.name}/column"], axis=1))
    del graph.input[:]
    graph.input.append(source)
    return source


def _identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name_key(name)).strip("_")
