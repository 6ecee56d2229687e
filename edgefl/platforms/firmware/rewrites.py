"""Forms of Slice and Pad that emx-onnx-cgen refuses, as forms that it takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

Constants = dict[str, NDArray[Any]]


def rewritten(
    node: onnx.NodeProto, shape: Sequence[int], settings: Sequence[NDArray[Any] | None]
) -> tuple[list[onnx.NodeProto], Constants]:
    """The nodes that replace this one, and their new constants.

    `shape` is its first input's. `settings` are its other inputs, or None for each that is not constant.
    """
    known = [setting.ravel().tolist() for setting in settings if setting is not None]
    if len(known) == len(settings):
        if node.op_type == "Slice" and len(known) == 4 and len(known[3]) == 1 and known[3][0] < 0:
            return _backward_slice(node, shape, *(setting[0] for setting in known))
        if node.op_type == "Pad" and len(known[0]) == 2 * len(shape) and min(known[0]) < 0:
            return _cropping_pad(node, shape, np.reshape(known[0], (2, -1)))
    return [node], {}


def _backward_slice(
    node: onnx.NodeProto, shape: Sequence[int], start: int, end: int, axis: int, step: int
) -> tuple[list[onnx.NodeProto], Constants]:
    indices = f"{node.output[0]}/indices"
    gather = helper.make_node("Gather", [node.input[0], indices], node.output, node.name, axis=axis)
    return [gather], {indices: np.arange(shape[axis], dtype=np.int64)[start:end:step]}


def _cropping_pad(
    node: onnx.NodeProto, shape: Sequence[int], pads: NDArray[np.int64]
) -> tuple[list[onnx.NodeProto], Constants]:
    starts, ends, added, cropped = (f"{node.output[0]}/{name}" for name in ("starts", "ends", "pads", "cropped"))
    before, after = np.maximum(-pads, 0)
    crop = helper.make_node("Slice", [node.input[0], starts, ends], [cropped], node.name)
    pad = helper.make_node("Pad", [cropped, added, *node.input[2:]], node.output, node.name)
    pad.attribute.extend(node.attribute)
    return [crop, pad], {starts: before, ends: np.array(shape) - after, added: np.maximum(pads, 0).ravel()}
