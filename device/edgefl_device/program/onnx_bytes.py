"""Looks inside a serialised ONNX model where it lies, without copying its weights."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from edgefl_device.program import onnx_messages

# Field numbers from onnx.proto.
_MODEL_GRAPH, _MODEL_METADATA, _MODEL_FUNCTIONS = 7, 14, 25
_ENTRY_KEY, _ENTRY_VALUE = 1, 2
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_SPARSE = 1, 5, 15
_NODE_ATTRIBUTE, _NODE_DOMAIN = 5, 7
_ATTRIBUTE_TENSOR = 5
_ATTRIBUTE_NESTED = (6, 10, 11, 22, 23)  # graphs, lists of tensors, sparse tensors
_TENSOR_NAME, _TENSOR_RAW_DATA, _TENSOR_EXTERNAL_DATA = 8, 9, 13

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def check_plain(model: bytes) -> None:
    """Raise ValueError unless the model is one graph of standard operators that names no other file."""
    whole = slice(0, len(model))
    graphs = list(_fields(model, whole, _MODEL_GRAPH))
    if len(graphs) != 1 or any(_fields(model, whole, _MODEL_FUNCTIONS)):
        raise ValueError("it is not a single ONNX graph")
    if any(_fields(model, graphs[0], _GRAPH_SPARSE)):
        raise ValueError("it holds sparse tensors")
    tensors = list(_fields(model, graphs[0], _GRAPH_INITIALIZER))
    for node in _fields(model, graphs[0], _GRAPH_NODE):
        if any(model[domain] for domain in _fields(model, node, _NODE_DOMAIN)):
            raise ValueError("it uses a custom operator")
        for attribute in _fields(model, node, _NODE_ATTRIBUTE):
            if any(_fields(model, attribute, *_ATTRIBUTE_NESTED)):
                raise ValueError("it holds control flow or nested tensors")
            tensors += _fields(model, attribute, _ATTRIBUTE_TENSOR)
    if any(any(_fields(model, tensor, _TENSOR_EXTERNAL_DATA)) for tensor in tensors):
        raise ValueError("it refers to external data")


def initializer_spans(model: bytes) -> dict[str, slice]:
    """Where each initializer's raw data lies in the model's bytes."""
    return {
        model[name].decode(): data
        for graph in _fields(model, slice(0, len(model)), _MODEL_GRAPH)
        for tensor in _fields(model, graph, _GRAPH_INITIALIZER)
        for name in _fields(model, tensor, _TENSOR_NAME)
        for data in _fields(model, tensor, _TENSOR_RAW_DATA)
    }


def metadata_of(model: bytes) -> dict[str, str]:
    def text(entry: slice, number: int) -> str:
        return b"".join(model[span] for span in _fields(model, entry, number)).decode()

    entries = _fields(model, slice(0, len(model)), _MODEL_METADATA)
    return {text(entry, _ENTRY_KEY): text(entry, _ENTRY_VALUE) for entry in entries}


def with_initializers(model: bytes, arrays: Mapping[str, NDArray[np.float32]]) -> bytes:
    """A program's graph, with those of its inputs built in."""
    graph = (whole := onnx_messages.parsed(model)).graph
    for index in reversed(range(len(graph.input))):
        if (name := graph.input[index].name) in arrays:
            graph.initializer.append(onnx_messages.tensor(arrays[name], name))
            del graph.input[index]
    return bytes(whole.SerializeToString())


def _fields(data: bytes, message: slice, *numbers: int) -> Iterator[slice]:
    """The length-delimited fields of a protobuf message that have one of these numbers."""
    position = message.start
    while position < message.stop:
        key, position = _varint(data, position)
        kind = key & 7
        if kind == _VARINT:
            size, position = 0, _varint(data, position)[1]
        elif kind == _DELIMITED:
            size, position = _varint(data, position)
        elif kind in _FIXED_SIZES:
            size = _FIXED_SIZES[kind]
        else:
            raise ValueError("it is not an ONNX model")
        if position + size > message.stop or key >> 32:
            raise ValueError("it is not an ONNX model")
        if kind == _DELIMITED and key >> 3 in numbers:
            yield slice(position, position + size)
        position += size


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("it is not an ONNX model")
