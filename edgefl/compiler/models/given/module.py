"""A torch module that runs an ONNX graph, with a layer for each node."""

from collections.abc import Mapping, Set
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import nn

from edgefl.compiler.models.given.graphs import attributes, constants, layer_name
from edgefl.compiler.models.given.layout import Intake
from edgefl.compiler.models.given.operators import OPERATORS, SETTINGS_FROM
from edgefl.compiler.models.given.recurrent import USUAL_ACTIVATIONS, Recurrent
from edgefl_broker.errors import EdgeflError

_NAMES = "weight", "bias", "third"


class Node(nn.Module):
    """Its weights stand in for some of its inputs."""

    def __init__(self, node: onnx.NodeProto, weights: Mapping[int, nn.Parameter], opset: int) -> None:
        super().__init__()
        self.op, self.settings = node.op_type, attributes(node) | {"outputs": len(node.output), "opset": opset}
        names = ("weight", "recurrent_weight", "bias", "peepholes") if self.op in USUAL_ACTIVATIONS else _NAMES
        self.places = dict(zip(weights, ("bias",) if self.op == "Add" else names, strict=False))
        for place, name in self.places.items():
            self.register_parameter(name, weights[place])

    def forward(self, *inputs: Any) -> Any:
        given = [
            getattr(self, self.places[place]) if place in self.places else each for place, each in enumerate(inputs)
        ]
        tensors = SETTINGS_FROM.get(self.op, len(given))
        given[:tensors] = [_constant(each) if isinstance(each, np.ndarray) else each for each in given[:tensors]]
        return OPERATORS[self.op](self.settings | {"training": self.training}, *given)


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    def _check_input_dim(self, input: torch.Tensor) -> None:
        """Any number of axes will do."""


class OnnxModule(nn.Module):
    """What depends on no sample and no weight, such as arithmetic on shapes, stays in NumPy and out of programs."""

    def __init__(
        self, model: onnx.ModelProto, intake: Intake, learnt: Set[str], frozen: Set[str], *, rebuilds: bool
    ) -> None:
        super().__init__()
        graph, self._intake, self._rebuilds = model.graph, intake, rebuilds
        self._opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 13)
        self._takes_ids = intake.source.type.tensor_type.elem_type in (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
        self._outputs = [output.name for output in graph.output]
        arrays = constants(graph)
        weights = {name: nn.Parameter(_tensor(arrays[name]), name not in frozen) for name in learnt}
        self._fixed = {name: array for name, array in arrays.items() if name not in weights}
        self._exported: dict[str, torch.Size] = {}  # the shapes in a file for one batch size
        self.output_scale: tuple[list[float], list[float]] | None = None  # means and deviations to take off
        self.steps: list[tuple[onnx.NodeProto, str]] = []
        varying = {intake.source.name, *weights}
        for node in graph.node:
            if node.op_type == "Shape" or varying.isdisjoint(node.input):
                self.steps.append((node, ""))
            else:
                self.steps.append((node, self._attach(node, _layer(node, weights, self._opset), weights)))
                varying.update(node.output)

    def forward(self, x: torch.Tensor) -> Any:
        outputs = self.as_exported(self._intake.arranged(x))
        if self._rebuilds:
            outputs = {name: self._intake.restored(output) for name, output in outputs.items()}
        if self.output_scale:
            mean, deviation = map(torch.tensor, self.output_scale)
            outputs = {name: (output - mean) / deviation for name, output in outputs.items()}
        return outputs if len(outputs) > 1 else outputs[self._outputs[0]]

    def as_exported(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        """The outputs for the file's own input. Its first call is with the file's batch size, if that is fixed."""
        known: dict[str, Any] = {**self._fixed, self._intake.source.name: x.long() if self._takes_ids else x}
        for node, path in self.steps:
            inputs: list[Any] = [known.get(name) for name in node.input]
            if not path:
                results = self._worked_out(node, inputs)
            elif not isinstance(layer := self.get_submodule(path), Node | Recurrent):
                results = layer(inputs[0])
            else:
                if node.op_type == "Reshape" and self._intake.batch and inputs[0] is not None:
                    exported = self._exported.setdefault(node.output[0], inputs[0].shape)
                    inputs[1] = _for_any_batch(inputs[1], exported, inputs[0].shape)
                results = layer(*inputs)
            known.update(zip(node.output, results if isinstance(results, tuple | list) else [results], strict=False))
            known.pop("", None)  # an output that nobody wants, and an input that is left out
        return {name: known[name] for name in self._outputs}

    def _worked_out(self, node: onnx.NodeProto, inputs: list[Any]) -> list[NDArray[Any]]:
        if node.op_type == "Shape":
            settings = attributes(node)
            return [np.array(inputs[0].shape[settings.get("start") : settings.get("end")], np.int64)]
        if node.op_type == "Expand" and self._intake.batch and inputs[0].ndim == len(inputs[1]) and not inputs[0].any():
            sizes = np.where(inputs[1] == 1, inputs[0].shape, inputs[1])  # zeros that were stored for that batch size
            return [np.zeros(sizes, inputs[0].dtype)]
        feeds = {name: each for name, each in zip(node.input, inputs, strict=True) if name}
        return [np.asarray(each) for each in _evaluator(node.SerializeToString(), self._opset).run(None, feeds)]

    def _attach(self, node: onnx.NodeProto, layer: nn.Module, weights: Mapping[str, nn.Parameter]) -> str:
        """Under the name that torch gave the layer, if its weight still shows that; otherwise under the node's."""
        named = next((name for name in node.input if name in weights and name.endswith(".weight")), "")
        *parents, last = named.split(".")[:-1] or [""]
        holder: nn.Module = self
        for name in parents:
            if name and not hasattr(holder, name):
                holder.add_module(name, nn.Module())
            holder = getattr(holder, name, None)  # type: ignore[assignment]
            if not isinstance(holder, nn.Module):
                break
        if not last or not isinstance(holder, nn.Module) or hasattr(holder, last):
            holder, parents, last = self, [], layer_name(node)
            last = f"{last}_{len(self.steps)}" if hasattr(self, last) else last
        holder.add_module(last, layer)
        return ".".join([*parents, last])


def _layer(node: onnx.NodeProto, weights: Mapping[str, nn.Parameter], opset: int) -> nn.Module:
    """torch's own layer where that is what the node does, since strategies and the native engine look for those."""
    settings, own = (
        attributes(node),
        {place: weights[name] for place, name in enumerate(node.input) if name in weights},
    )
    all_learnt = list(own) == list(range(1, len(node.input)))
    if node.op_type == "BatchNormalization" and all_learnt:
        norm = BatchNorm(len(own[1]), settings.get("epsilon", 1e-5), round(1 - settings.get("momentum", 0.9), 6))
        norm.weight, norm.bias, norm.running_mean, norm.running_var = own[1], own[2], own[3].data, own[4].data
        return norm
    if node.domain not in ("", "ai.onnx", "ai.onnx.ml") or node.op_type not in OPERATORS:
        raise EdgeflError(
            f'node "{node.name or node.output[0]}" is a {node.op_type}, which edgefl cannot train from an ONNX file. '
            "docs/reference/models.md lists the operators that it can; or give the model as torch code"
        )
    plain = (settings.get("transA", 0), settings.get("transB", 0), settings.get("alpha", 1), settings.get("beta", 1))
    if node.op_type == "Gemm" and all_learnt and plain == (0, 1, 1, 1) and (2 not in own or own[2].ndim == 1):
        linear = nn.Linear(own[1].shape[1], own[1].shape[0], bias=2 in own, device="meta")
        for name, weight in zip(("weight", "bias"), own.values(), strict=False):
            setattr(linear, name, weight)
        return linear
    if node.op_type in USUAL_ACTIVATIONS and Recurrent.covers(node.op_type, settings):
        given = [place for place, name in enumerate(node.input) if name and place in (1, 2, 3, 7)]
        if list(own) == given and 7 not in given:
            return Recurrent(node.op_type, settings, *own.values())
    return Node(node, own, opset)


def _for_any_batch(sizes: NDArray[np.int64], exported: torch.Size, now: torch.Size) -> NDArray[np.int64]:
    """A file exported for one batch size has that size written into its reshapes, wherever the batch then lies."""
    axis = next((axis for axis, (then, size) in enumerate(zip(exported, now, strict=True)) if then != size), None)
    if axis is None:
        return sizes
    fixed = np.array([exported[place] if size == 0 else size for place, size in enumerate(sizes)])
    if -1 in fixed:
        fixed[fixed == -1] = exported.numel() // -fixed.prod()
    before, through = exported[:axis].numel(), exported[: axis + 1].numel()
    ends = np.cumprod(fixed)
    alone = np.flatnonzero((ends == through) & (ends // fixed == before))
    place = alone[0] if len(alone) else np.argmax(ends > before if through == before else ends >= through)
    grown = fixed[place] * now[axis] // exported[axis]
    return np.array([grown if at == place and size > 0 else size for at, size in enumerate(sizes)])


def _constant(array: NDArray[Any]) -> torch.Tensor:
    """One that is all alike, such as a first state of zeros, may then follow the batch size."""
    alike = array.dtype.kind == "f" and array.size > 1 and (array == array.flat[0]).all()
    return torch.full(array.shape, float(array.flat[0])) if alike else _tensor(array)


def _tensor(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float32 if array.dtype.kind == "f" else array.dtype))


@lru_cache(maxsize=4096)
def _evaluator(node: bytes, opset: int) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(onnx.NodeProto.FromString(node), opsets={"": opset})
