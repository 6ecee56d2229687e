"""ONNX's convolutions, pooling, padding and resizing in torch. Each takes the node's attributes, then its inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Attributes = dict[str, Any]  # with the node's "outputs", counted, its "opset", and whether it is "training"

_ROUNDING: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def ints(node: Attributes, name: str, given: Any) -> list[int]:
    """Later opsets take as an input what earlier ones took as an attribute."""
    return [int(each) for each in np.ravel(node.get(name, ()) if given is None else given)]


def _shared_out(totals: Sequence[int], *, upper: bool) -> list[int]:
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if upper else more + less


def _steps(node: Attributes, x: Tensor, kernel: Sequence[int]) -> list[tuple[int, int, int]]:
    """Each axis's length, stride, and the kernel's reach."""
    ones = [1] * len(kernel)
    axes = zip(x.shape[2:], node.get("strides", ones), kernel, node.get("dilations", ones), strict=True)
    return [(length, stride, (size - 1) * gap + 1) for length, stride, size, gap in axes]


def _padded(node: Attributes, x: Tensor, kernel: Sequence[int], fill: float) -> tuple[Tensor, list[int]]:
    """The input and torch's padding. What torch would not take is added here."""
    rank, mode = len(kernel), node.get("auto_pad", "NOTSET")
    pads = node.get("pads", [0] * 2 * rank)
    if mode.startswith("SAME"):
        totals = [max((-(-n // stride) - 1) * stride + reach - n, 0) for n, stride, reach in _steps(node, x, kernel)]
        pads = _shared_out(totals, upper=mode == "SAME_UPPER")
    if pads[:rank] == pads[rank:] and all(2 * pad <= size for pad, size in zip(pads, kernel, strict=False)):
        return x, pads[:rank]
    return functional.pad(x, _torch_order(pads), value=fill), [0] * rank


def _torch_order(pads: Sequence[int]) -> list[int]:
    rank = len(pads) // 2
    return [pads[axis + side] for axis in reversed(range(rank)) for side in (0, rank)]


def conv(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    x, padding = _padded(node, x, weight.shape[2:], 0)
    settings = node.get("strides", 1), padding, node.get("dilations", 1), node.get("group", 1)
    return getattr(functional, f"conv{x.ndim - 2}d")(x, weight, bias, *settings)


def conv_transpose(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    rank, mode, steps = x.ndim - 2, node.get("auto_pad", "NOTSET"), _steps(node, x, weight.shape[2:])
    pads, extra = node.get("pads", [0] * 2 * rank), node.get("output_padding", [0] * rank)
    if "output_shape" in node or mode.startswith("SAME"):
        wanted = node.get("output_shape", [n * stride for n, stride, _ in steps])[-rank:]
        whole = [(n - 1) * stride + reach + more for (n, stride, reach), more in zip(steps, extra, strict=True)]
        totals = np.subtract(whole, wanted)
        pads = _shared_out(np.maximum(totals, 0).tolist(), upper=mode == "SAME_UPPER")
        extra = (np.maximum(-totals, 0) + extra).tolist() if "output_shape" in node else extra
    settings = node.get("strides", 1), 0, extra, node.get("group", 1), node.get("dilations", 1)
    y = getattr(functional, f"conv_transpose{rank}d")(x, weight, bias, *settings)
    return functional.pad(y, [-pad for pad in _torch_order(pads)])


def max_pool(node: Attributes, x: Tensor) -> Any:
    x, padding = _padded(node, x, node["kernel_shape"], float(np.finfo(np.float32).min))
    settings = node.get("strides", 1), padding, node.get("dilations", 1), bool(node.get("ceil_mode"))
    return getattr(functional, f"max_pool{x.ndim - 2}d")(x, node["kernel_shape"], *settings)


def average_pool(node: Attributes, x: Tensor) -> Any:
    def pooled(values: Tensor) -> Any:
        values, padding = _padded(node, values, node["kernel_shape"], 0)
        settings = node.get("strides", 1), padding, bool(node.get("ceil_mode")), bool(node.get("count_include_pad"))
        return getattr(functional, f"avg_pool{x.ndim - 2}d")(values, node["kernel_shape"], *settings)

    if node.get("count_include_pad") or _padded(node, x, node["kernel_shape"], 0)[0] is x:
        return pooled(x)
    return pooled(x) / pooled(torch.ones(1, 1, *x.shape[2:]))  # the share of each window that is no padding


def pad(node: Attributes, x: Tensor, pads: Any = None, fill: Any = None, axes: Any = None) -> Tensor:
    amounts, mode = np.zeros((2, x.ndim), int), node.get("mode", "constant")
    amounts[:, ints(node, "axes", axes) or slice(None)] = np.reshape(ints(node, "pads", pads), (2, -1))
    if mode == "constant":
        value = node.get("value", 0.0) if fill is None else fill.item()
        return functional.pad(x, _torch_order(amounts.ravel().tolist()), value=value)
    for axis in np.flatnonzero(amounts.any(axis=0)).tolist():
        kept = np.arange(max(-amounts[0, axis], 0), x.shape[axis] + min(amounts[1, axis], 0))
        x = x.index_select(axis, torch.from_numpy(np.pad(kept, np.maximum(amounts[:, axis], 0), mode)))
    return x


def upsample(node: Attributes, x: Tensor, scales: Any = None) -> Tensor:
    """Resize, before opset 11."""
    former = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor", "opset": 11}
    return resize(node | former, x, None, np.array(node["scales"]) if scales is None else scales)


def resize(node: Attributes, x: Tensor, region: Any = None, scales: Any = None, sizes: Any = None) -> Tensor:
    if node["opset"] < 11:
        return upsample(node, x, region)
    for place, axis in enumerate(each % x.ndim for each in node.get("axes", range(x.ndim))):
        length = x.shape[axis]
        scale = np.float32(scales[place] if sizes is None else sizes[place] / length)
        count = int(np.float32(length) * scale if sizes is None else sizes[place])
        if axis == 0 or scale == 1:  # the sizes may hold the batch of the export
            continue
        places = _source_places(node.get("coordinate_transformation_mode", "half_pixel"), length, count, scale)
        if node.get("mode", "nearest") == "nearest":
            x = _taken(x, axis, _ROUNDING[node.get("nearest_mode", "round_prefer_floor")](places))
            continue
        before = np.floor(places)
        share = torch.from_numpy((places - before).astype(np.float32).reshape(-1, *[1] * (x.ndim - axis - 1)))
        x = _taken(x, axis, before) * (1 - share) + _taken(x, axis, before + 1) * share
    return x


def _source_places(mode: str, length: int, count: int, scale: np.float32) -> NDArray[np.float32]:
    """In float32, as ONNX Runtime has them, so that a place halfway between two is rounded alike."""
    places, half = np.arange(count, dtype=np.float32), np.float32(0.5)
    if mode == "align_corners":
        return places * np.float32(length - 1) / np.float32(max(count - 1, 1))
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and count == 1):
        return places / scale
    if mode == "tf_half_pixel_for_nn":
        return (places + half) / scale
    shift = length / 2 * (1 - count / (length * scale)) if mode == "half_pixel_symmetric" else 0
    return np.float32(shift) + (places + half) / scale - half


def _taken(x: Tensor, axis: int, places: NDArray[Any]) -> Tensor:
    return x.index_select(axis, torch.from_numpy(places.clip(0, x.shape[axis] - 1).astype(np.int64)))
