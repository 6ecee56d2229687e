"""Opens an ONNX file, and checks that the torch module made of it gives what ONNX Runtime gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from edgefl.compiler.models.given import scikit
from edgefl.compiler.models.given.layout import Intake, find_intake
from edgefl.compiler.models.given.module import OnnxModule
from edgefl.compiler.models.given.rewriting import drop_last_softmax, join_dense_layers, unroll_loops
from edgefl.compiler.models.given.weights import ARRANGING, leading_scale, learnt_tensors, separate_copies
from edgefl.compiler.models.marks import FORMER_NAMES, SCALES_ITSELF
from edgefl_broker.errors import EdgeflError
from edgefl_device.engines.onnx.session import CPU, open_session
from edgefl_device.support.payloads import Floats
from edgefl_device.support.traits import Traits

_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Context:
    """What the job and the fleet say of the data, which a trained file is fitted to."""

    columns: Sequence[str] = ()
    layout: str | None = None
    normalized: bool = True
    target_scale: Floats | None = None  # of a regression: the means, and the deviations


def read_onnx(path: Path, shape: Sequence[int], traits: Traits, names: Sequence[str], context: Context) -> nn.Module:
    """A module for samples of that shape, with an output for each of the `names`."""
    try:
        model = onnx.load(path)
        onnx.checker.check_model(model)
    except Exception as error:  # protobuf's, onnx's and the system's errors share no other base
        raise EdgeflError(f"model.source: {path} is no ONNX model that can be read: {error}") from error
    try:
        if "reader" in {each.key for each in model.metadata_props} and model.producer_name == "edgefl":
            raise EdgeflError("a run wrote it, with its scaling built in. Give that run's folder as model.weights")
        intake = find_intake(model, shape, context.columns, context.layout)
        labels = scikit.class_labels(model.graph) if model.producer_name == scikit.PRODUCER else []
        if labels and not traits.has_classes:
            raise EdgeflError('it is a classifier. Set objective.kind = "classification"')
        if traits.has_classes and not labels:
            drop_last_softmax(model.graph)
        return _module(model, intake, labels, names, context, rebuilds=traits.needs_threshold).train()
    except EdgeflError as error:
        raise EdgeflError(f"model.source: {path}: {str(error).rstrip('.')}.") from error


def _module(
    model: onnx.ModelProto,
    intake: Intake,
    labels: Sequence[str],
    names: Sequence[str],
    context: Context,
    *,
    rebuilds: bool,
) -> OnnxModule:
    graph, source, from_scikit = model.graph, intake.source.name, model.producer_name == scikit.PRODUCER
    has_scaler, original = any(node.op_type == "Scaler" for node in graph.node), model.SerializeToString()
    separate_copies(graph)
    unroll_loops(graph)
    scikit.standardise(graph)
    former = {} if model.producer_name == "pytorch" else join_dense_layers(graph)  # torch's names show its layers
    if labels:
        scikit.end_in_scores(graph, labels, names)
        original = model.SerializeToString()  # the file itself gives no scores to compare with
    scale = leading_scale(model, source)
    scales_itself = has_scaler or scale.takes_raw(intake.shape)
    if from_scikit and not (scales_itself or context.normalized):
        scikit.balance(graph, None if context.target_scale is None else context.target_scale[1])
    learnt = learnt_tensors(graph)
    dense = {name for node in graph.node if node.op_type == "Gemm" for name in node.input}
    module = OnnxModule(model, intake, learnt, learnt - dense if from_scikit else scale.tensors, rebuilds=rebuilds)
    _check(module, original, intake)
    if context.target_scale is not None and (from_scikit or scales_itself or not context.normalized):
        _standardise_outputs(module, *torch.from_numpy(context.target_scale.astype(np.float32)))
    setattr(module, FORMER_NAMES, former)
    setattr(module, SCALES_ITSELF, scales_itself)
    return module


def _standardise_outputs(module: OnnxModule, mean: torch.Tensor, deviation: torch.Tensor) -> None:
    """The file gives its targets in their own units, and a regression's module in deviations from their mean."""
    last = next((path for node, path in reversed(module.steps) if path and node.op_type not in ARRANGING), "")
    head = module.get_submodule(last)
    if isinstance(head, nn.Linear) and head.bias is not None and head.out_features == len(mean):
        head.weight.data, head.bias.data = head.weight.data / deviation[:, None], (head.bias.data - mean) / deviation
    else:
        module.output_scale = mean.tolist(), deviation.tolist()


def _check(module: OnnxModule, model: bytes, intake: Intake) -> None:
    kind = onnx.helper.tensor_dtype_to_np_dtype(intake.source.type.tensor_type.elem_type)
    random, shape = np.random.default_rng(0), (intake.batch or 2, *intake.sizes)
    whole = kind.kind != "f" or any(node.op_type == "Cast" for node, _ in module.steps)
    x = (random.integers(0, 2, shape) if whole else random.standard_normal(shape)).astype(kind)
    try:
        expected = open_session(_evaluating(model), 1, CPU).run(None, {intake.source.name: x})
        with torch.no_grad():
            outputs = module.eval().as_exported(torch.from_numpy(x).float())
    except EdgeflError:
        raise
    except Exception as error:
        raise EdgeflError(f"it could not be run: {type(error).__name__}: {error}") from error
    for ours, theirs in zip(outputs.values(), expected, strict=True):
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
