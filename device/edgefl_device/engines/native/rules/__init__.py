"""For each kind of layer, a rule that writes its forward pass and returns what writes its backward pass."""

from collections.abc import Callable
from typing import Any

from edgefl_device.engines.native import layers
from edgefl_device.engines.native.rules import arranging, attention, convolution, elementwise, norms, pooling, recurrent
from edgefl_device.engines.native.writer import Backward, Step, Writer

RULES: dict[type[layers.Layer], Callable[[Writer, Any, Step], Backward]] = {
    layers.Activation: elementwise.activation,
    layers.Add: elementwise.add,
    layers.Arrange: arranging.arrange,
    layers.BatchNorm: norms.batch_norm,
    layers.Convolution: convolution.convolution,
    layers.Dropout: elementwise.dropout,
    layers.GroupNorm: norms.group_norm,
    layers.Held: arranging.held,
    layers.LayerNorm: norms.layer_norm,
    layers.Multiply: elementwise.multiply,
    layers.Pooling: pooling.pool,
    layers.Product: attention.tensor_product,
    layers.Recurrent: recurrent.recurrent,
    layers.Softmax: attention.softmax,
}
