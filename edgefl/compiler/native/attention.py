"""Products of tensors, softmax, and torch's attention, which is made of those."""

from typing import Any

import torch
from torch import Tensor

from edgefl.compiler.native.functions import FUNCTIONS, covers, is_ids, only_if
from edgefl.compiler.native.sketch import Items, Sketch
from edgefl.compiler.native.spatial import linear, over_last_axis
from edgefl_device.engines.native.layers import Product, Softmax


@covers("matmul", "bmm")
def matmul(sketch: Sketch, input: Tensor, other: Tensor) -> Tensor:
    only_if(is_ids(sketch, other), "multiplies by a matrix of its own")
    only_if(input.ndim > 2 and input.shape[:-2] == other.shape[:-2], "calls matmul in an unusual way")
    left, right = (Items(each.flatten(0, -3)) for each in (input, other))
    made = sketch.own(sketch.add(Product(sources=(sketch.tensor(left.first), sketch.tensor(right.first)))))
    only_if(torch.equal(left.spread(made), right.spread(made)), "mixes the samples of a batch")
    return left.spread(made).view(*input.shape[:-1], -1)


@covers("softmax")
def softmax(
    sketch: Sketch, input: Tensor, dim: int, _stacklevel: int = 0, dtype: None = None, *, factor: float = 1.0
) -> Tensor:
    return over_last_axis(sketch, input.movedim(dim, -1), lambda x: Softmax(sources=(x,), factor=factor)).movedim(
        -1, dim
    )


@covers("scaled_dot_product_attention")
def attend(
    sketch: Sketch,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    only_if(attn_mask is None and not is_causal, "masks its attention")
    factor = query.shape[-1] ** -0.5 if scale is None else float(scale)
    shares = softmax(sketch, matmul(sketch, query, key.transpose(-2, -1)), -1, factor=factor)
    return matmul(sketch, FUNCTIONS["dropout"](sketch, shares, dropout_p), value)


@covers("multi_head_attention_forward")
def multi_head(
    sketch: Sketch,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor | None,
    in_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_weight: Tensor,
    out_bias: Tensor | None,
    *,
    training: bool,
    key_padding_mask: Tensor | None,
    attn_mask: Tensor | None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Samples are [steps, batch, width]."""
    only_if(key_padding_mask is None and attn_mask is None, "masks its attention")
    own = query.ndim == 3 and torch.equal(query, key) and torch.equal(query, value)
    only_if(
        own and in_weight is not None and bias_k is None and not add_zero_attn, "attends to more than its own steps"
    )
    each = linear(sketch, query, in_weight, in_bias).unflatten(2, (3, heads, -1)).permute(2, 1, 3, 0, 4)
    mixed = attend(sketch, *each, dropout_p=dropout_p * training)
    return linear(sketch, mixed.permute(2, 0, 1, 3).flatten(2), out_weight, out_bias), None
