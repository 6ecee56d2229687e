"""Batch, group, instance and layer normalisation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from edgefl.compiler.native.functions import covers, only_if
from edgefl.compiler.native.sketch import Sketch
from edgefl.compiler.native.spatial import over_channels, over_last_axis
from edgefl_device.engines.native.layers import BatchNorm, GroupNorm, LayerNorm


def _affine(sketch: Sketch, weight: Tensor | None, bias: Tensor | None, eps: float) -> dict[str, Any]:
    return {"weight": sketch.optional(weight), "bias": sketch.optional(bias), "epsilon": float(eps)}


@covers("batch_norm")
def batch_norm(
    sketch: Sketch,
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    only_if(running_mean is not None, "has a BatchNorm without running statistics")
    fields: dict[str, Any] = _affine(sketch, weight, bias, eps) | {
        "mean": sketch.name(running_mean),
        "variance": sketch.name(running_var),
    }
    fields |= {"batch": training, "momentum": float(momentum * training), "counter": sketch.counter}
    sketch.counter = None
    return over_channels(sketch, input, lambda x: BatchNorm(sources=(x,), **fields))


@covers("group_norm")
def group_norm(
    sketch: Sketch,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    fields = _affine(sketch, weight, bias, eps)
    return over_channels(sketch, input, lambda x: GroupNorm(sources=(x,), groups=num_groups, **fields), folds=False)


@covers("instance_norm")
def instance_norm(
    sketch: Sketch,
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    only_if(running_mean is None, "has an InstanceNorm with running statistics")
    ids: Tensor = group_norm(sketch, input, input.shape[1], weight, bias, eps)
    return ids


@covers("layer_norm")
def layer_norm(
    sketch: Sketch,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    fields, flat = _affine(sketch, weight, bias, eps), input.flatten(-len(normalized_shape))
    return over_last_axis(sketch, flat, lambda x: LayerNorm(sources=(x,), **fields)).reshape(input.shape)
