"""A torch module that runs an ONNX graph, with a layer for each node."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from torch import nn

from edgefl.compiler.models.given.operators import OPERATORS, SETTINGS_FROM
from edgefl.compiler.models.given.weights import learnt_tensors
from edgefl_broker.errors import EdgeflError


class Node(nn.Module):
    """Its weights stand in for some of its inputs."""

    def __init__(self, node: onnx.NodeProto, weights: Mapping[int, nn.Parameter]) -> None:
        super().__init__()
        self.op, self.settings = node.op_type, _attributes(node) | {"outputs": len(node.output)}
        self.places = dict(zip(weights, ("bias",) if self.op == "Add" else ("weight", "bias", "third"), strict=False))
        for place, name in self.places.items():
            self.register_parameter(name, weights[place])

    def forward(self, *inputs: Any) -> Any:
        given = [
            getattr(self, self.places[place]) if place in self.places else each for place, each in enumerate(inputs)
        ]
        tensors = SETTINGS_FROM.get(self.op, len(given))
        given[:tensors] = [_tensor(each) if isinstance(each, np.ndarray) else each for each in given[:tensors]]
        return OPERATORS[self.op](self.settings | {"training": self.training}, *given)


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    def _check_input_dim(self, input: torch.Tensor) -> None:
        """Any number of axes will do."""


class OnnxModule(nn.Module):
    """What depends on no sample and no weight, such as arithmetic on shapes, stays in NumPy and out of programs."""

    def __init__(self, model: onnx.ModelProto, source: onnx.ValueInfoProto, shape: Sequence[int], batch: int) -> None:
        super().__init__()
        graph = model.graph
        self._opset = next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        self._source, self._shape, self._batch = source.name, tuple(shape), batch
        self._takes_ids = source.type.tensor_type.elem_type in (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
        self._outputs = [output.name for output in graph.output]
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        weights = {name: nn.Parameter(_tensor(arrays[name])) for name in learnt_tensors(graph)}
        self._fixed = {name: array for name, array in arrays.items() if name not in weights}
        self.steps: list[tuple[onnx.NodeProto, str]] = []
        varying = {source.name, *weights}
        for node in graph.node:
            if node.op_type == "Shape" or varying.isdisjoint(node.input):
                self.steps.append((node, ""))
            else:
                self.steps.append((node, self._attach(node, _layer(node, weights), weights)))
                varying.update(node.output)

    def forward(self, x: torch.Tensor) -> Any:
        x = x.reshape(-1, *self._shape)
        known: dict[str, Any] = {**self._fixed, self._source: x.long() if self._takes_ids else x}
        for node, path in self.steps:
            inputs: list[Any] = [known.get(name) for name in node.input]
            if not path:
                results = self._worked_out(node, inputs)
            elif not isinstance(layer := self.get_submodule(path), Node):
                results = layer(inputs[0])
            else:
                if node.op_type == "Reshape" and self._batch and inputs[0] is not None:
                    inputs[1] = _for_any_batch(inputs[1], inputs[0], self._batch, len(x))
                results = layer(*inputs)
            known.update(zip(node.output, results if isinstance(results, tuple | list) else [results], strict=False))
        outputs = {name: known[name] for name in self._outputs}
        return outputs if len(outputs) > 1 else outputs[self._outputs[0]]

    def _worked_out(self, node: onnx.NodeProto, inputs: list[Any]) -> list[NDArray[Any]]:
        if node.op_type == "Shape":
            settings = _attributes(node)
            return [np.array(inputs[0].shape[settings.get("start") : settings.get("end")], np.int64)]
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
            holder, parents, last = self, [], re.sub(r"\W+", "_", node.name).strip("_") or node.op_type
            last = f"{last}_{len(self.steps)}" if hasattr(self, last) else last
        holder.add_module(last, layer)
        return ".".join([*parents, last])


def _layer(node: onnx.NodeProto, weights: Mapping[str, nn.Parameter]) -> nn.Module:
    """torch's own Linear where that is what the node does, since strategies look for a model's head."""
    settings, own = (
        _attributes(node),
        {place: weights[name] for place, name in enumerate(node.input) if name in weights},
    )
    all_learnt = list(own) == list(range(1, len(node.input)))
    if node.op_type == "BatchNormalization" and all_learnt:
        norm = BatchNorm(len(own[1]), settings.get("epsilon", 1e-5), round(1 - settings.get("momentum", 0.9), 6))
        norm.weight, norm.bias, norm.running_mean, norm.running_var = own[1], own[2], own[3].data, own[4].data
        return norm
    if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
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
    return Node(node, own)


def _for_any_batch(sizes: NDArray[np.int64], x: torch.Tensor, exported: int, batch: int) -> NDArray[np.int64]:
    """A file exported for one batch size has that size written into its reshapes."""
    if len(sizes) and sizes[0] == exported and x.shape[:1] == (batch,):
        return np.array([batch, *sizes[1:]])
    return sizes


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def _tensor(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float32 if array.dtype.kind == "f" else array.dtype))


@lru_cache(maxsize=4096)
def _evaluator(node: bytes, opset: int) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(onnx.NodeProto.FromString(node), opsets={"": opset})
