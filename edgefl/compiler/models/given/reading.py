"""Opens an ONNX file, and checks that the torch module made of it gives what ONNX Runtime gives."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from edgefl.compiler.models.given.module import OnnxModule
from edgefl.compiler.models.given.weights import separate_copies
from edgefl_broker.errors import EdgeflError
from edgefl_device.engines.onnx.session import CPU, open_session

_TOLERANCE = 1e-3


def read_onnx(path: Path, shape: Sequence[int], *, classifies: bool) -> nn.Module:
    """A classifier's last Softmax is left off, since the loss has its own."""
    try:
        model = onnx.load(path)
        onnx.checker.check_model(model)
    except Exception as error:  # protobuf's, onnx's and the system's errors share no other base
        raise EdgeflError(f"model.source: {path} is no ONNX model that can be read: {error}") from error
    try:
        graph = model.graph
        if "reader" in {each.key for each in model.metadata_props} and model.producer_name == "edgefl":
            raise EdgeflError("a run wrote it, with its scaling built in. Give that run's folder as model.weights")
        if classifies and graph.node and (last := graph.node[-1]).op_type == "Softmax":
            last.op_type = "Identity"
            del last.attribute[:]
        source, own_shape, batch = _input(graph, shape)
        original = model.SerializeToString()
        separate_copies(graph)
        module = OnnxModule(model, source, own_shape, batch)
        _check(module, original, source, (batch or 2, *own_shape))
    except EdgeflError as error:
        raise EdgeflError(f"model.source: {path}: {str(error).rstrip('.')}.") from error
    return module.train()


def _input(graph: onnx.GraphProto, shape: Sequence[int]) -> tuple[onnx.ValueInfoProto, list[int], int]:
    """The one input, the shape in which it takes a sample, and its batch size if that is fixed."""
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [each for each in graph.input if each.name not in stored]
    if len(inputs) != 1:
        raise EdgeflError(f"it has {len(inputs)} inputs, and must have one, for a batch of samples")
    batch, *sizes = [size.dim_value for size in inputs[0].type.tensor_type.shape.dim] or [0, *shape]
    if len(sizes) == len(shape):
        sizes = [size or ours for size, ours in zip(sizes, shape, strict=True)]
    same_axes = [size for size in sizes if size != 1] == [size for size in shape if size != 1]
    if not same_axes and sizes != [np.prod(shape)]:
        raise EdgeflError(f"it takes samples of shape {sizes}, and the data's have the shape {list(shape)}")
    return inputs[0], sizes, batch


def _check(module: OnnxModule, model: bytes, source: onnx.ValueInfoProto, shape: Sequence[int]) -> None:
    kind = onnx.helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    random = np.random.default_rng(0)
    whole = kind.kind != "f" or any(node.op_type == "Cast" for node, _ in module.steps)
    x = (random.integers(0, 2, shape) if whole else random.standard_normal(shape)).astype(kind)
    try:
        expected = open_session(_evaluating(model), 1, CPU).run(None, {source.name: x})
        with torch.no_grad():
            outputs = module.eval()(torch.from_numpy(x).float())
    except EdgeflError:
        raise
    except Exception as error:
        raise EdgeflError(f"it could not be run: {type(error).__name__}: {error}") from error
    for ours, theirs in zip(outputs.values() if isinstance(outputs, dict) else [outputs], expected, strict=True):
        reach = _TOLERANCE * float(np.abs(np.nan_to_num(theirs)).max())
        if tuple(ours.shape) != theirs.shape or not np.allclose(np.asarray(ours), theirs, 0, reach, equal_nan=True):
            raise EdgeflError("edgefl reads it otherwise than ONNX Runtime does. Give the model as torch code")


def _in_training_mode(node: onnx.NodeProto) -> bool:
    return any(each.name == "training_mode" and each.i for each in node.attribute)


def _evaluating(exported: bytes) -> bytes:
    """A file that was exported in training mode, as it would be for evaluation."""
    model = onnx.load_from_string(exported)
    for node in model.graph.node:
        if node.op_type == "Dropout":
            del node.input[1:]
        elif _in_training_mode(node):
            node.attribute.remove(next(each for each in node.attribute if each.name == "training_mode"))
            del node.output[1:]
    return bytes(model.SerializeToString())
