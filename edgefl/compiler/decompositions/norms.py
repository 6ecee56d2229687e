"""Batch, group, layer and weight normalisation. Backward passes repeat forward steps, which the graph merges."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from edgefl.compiler.decompositions.registry import decomposes

Optional = Tensor | None


def _statistics(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    mean = x.mean(axes, keepdim=True)
    centred = x - mean
    return mean, (centred * centred).mean(axes, keepdim=True)


def _affine(x: Tensor, weight: Optional, bias: Optional, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.view(shape)
    return x if bias is None else x + bias.view(shape)


def _input_gradient(gradient: Tensor, normal: Tensor, scale: Tensor, axes: list[int]) -> Tensor:
    """The gradient of x, from that of normal = (x − mean)·scale."""
    return (
        gradient - gradient.mean(axes, keepdim=True) - normal * (gradient * normal).mean(axes, keepdim=True)
    ) * scale


def _wanted(gradients: Sequence[Tensor], mask: Sequence[bool]) -> tuple[Optional, ...]:
    return tuple(gradient if wanted else None for gradient, wanted in zip(gradients, mask, strict=True))


def _by_channel(x: Tensor) -> tuple[list[int], list[int]]:
    """The axes other than the channels', and the shape that lines a vector up with the channels."""
    return [0, *range(2, x.ndim)], [-1] + [1] * (x.ndim - 2)


@decomposes("native_batch_norm")
def batch_norm(
    x: Tensor, weight: Optional, bias: Optional, means: Any, variances: Any, training: bool, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    axes, shape = _by_channel(x)
    mean, variance = _statistics(x, axes) if training else (means.view(shape), variances.view(shape))
    scale = (variance + eps).rsqrt()
    if training and means is not None:
        count = torch.full((), x.numel() // x.shape[1], dtype=x.dtype)
        rate = momentum * (count - 1).clamp(max=1)  # one value, which torch refuses, leaves the statistics as they are
        means.copy_(means + rate * (mean.flatten() - means))
        variances.copy_(variances + rate * (variance.flatten() * (count / (count - 1).clamp(min=1)) - variances))
    return _affine((x - mean) * scale, weight, bias, shape), mean.flatten(), scale.flatten()


@decomposes("native_batch_norm_backward")
def batch_norm_backward(gradient: Tensor, x: Tensor, weight: Optional, *saved: Any) -> tuple[Optional, ...]:
    _, _, mean, scale, training, _, mask = saved
    axes, shape = _by_channel(x)
    normal = (x - mean.view(shape)) * scale.view(shape)
    gain = _affine(scale.view(shape), weight, None, shape)
    x_gradient = _input_gradient(gradient, normal, gain, axes) if training else gradient * gain
    return _wanted([x_gradient, (gradient * normal).sum(axes), gradient.sum(axes)], mask)


@decomposes("native_layer_norm")
def layer_norm(x: Tensor, shape: Sequence[int], weight: Optional, bias: Optional, eps: float) -> tuple[Tensor, ...]:
    mean, variance = _statistics(x, [*range(-len(shape), 0)])
    scale = (variance + eps).rsqrt()
    return _affine((x - mean) * scale, weight, bias, shape), mean, scale


@decomposes("native_layer_norm_backward")
def layer_norm_backward(gradient: Tensor, x: Tensor, shape: Sequence[int], *saved: Any) -> tuple[Optional, ...]:
    mean, scale, weight, _, mask = saved
    normal = (x - mean) * scale
    x_gradient = _input_gradient(_affine(gradient, weight, None, shape), normal, scale, [*range(-len(shape), 0)])
    return _wanted([x_gradient, (gradient * normal).sum_to_size(shape), gradient.sum_to_size(shape)], mask)


def _by_group(x: Tensor, groups: int) -> tuple[Tensor, list[int]]:
    """x as [batch, groups, channels, …], and the shape that lines a vector up with its channels."""
    x = x if x.ndim > 2 else x.unsqueeze(2)
    return x.reshape(len(x), groups, -1, *x.shape[2:]), [groups, -1] + [1] * (x.ndim - 2)


@decomposes("native_group_norm")
def group_norm(x: Tensor, weight: Optional, bias: Optional, *sizes: Any) -> tuple[Tensor, ...]:
    batch, _, _, groups, eps = sizes
    grouped, shape = _by_group(x, groups)
    mean, variance = _statistics(grouped, [*range(2, grouped.ndim)])
    scale = (variance + eps).rsqrt()
    y = _affine((grouped - mean) * _affine(scale, weight, None, shape), None, bias, shape)
    return y.reshape(x.shape), mean.view(batch, groups), scale.view(batch, groups)


@decomposes("native_group_norm_backward")
def group_norm_backward(gradient: Tensor, x: Tensor, mean: Tensor, scale: Tensor, *saved: Any) -> tuple[Optional, ...]:
    """Sums over each channel first, so that most of the arithmetic is on small tensors."""
    weight, batch, channels, positions, groups, mask = saved
    gradient, shape = _by_group(gradient, groups)
    mean, scale = (each.view(batch, groups, *[1] * (len(shape) - 1)) for each in (mean, scale))
    centred, spatial = x.reshape(gradient.shape) - mean, [*range(3, gradient.ndim)]
    sums, products = gradient.sum(spatial, keepdim=True), (gradient * centred).sum(spatial, keepdim=True) * scale
    gain = _affine(scale, weight, None, shape)
    shift, slope = ((each * gain).mean(2, keepdim=True) for each in (sums, products))
    x_gradient = gradient * gain - centred * (slope * scale / positions) - shift / positions
    return _wanted([x_gradient.reshape(x.shape), products.sum(0).view(channels), sums.sum(0).view(channels)], mask)


@decomposes("_weight_norm_interface")
def weight_norm(direction: Tensor, length: Tensor, axis: int = 0) -> tuple[Tensor, Tensor]:
    norm = direction.square().sum_to_size(length.shape).sqrt()
    return direction * (length / norm), norm


@decomposes("_weight_norm_interface_backward")
def weight_norm_backward(gradient: Tensor, direction: Tensor, length: Tensor, norm: Tensor, axis: int) -> Any:
    along = (gradient * direction).sum_to_size(length.shape) / norm
    return (gradient - direction * (along / norm)) * (length / norm), along
