"""ONNX's messages, as far as programs use them. A device has no onnx package, which also takes long to import."""

from collections.abc import Sequence
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_device.support.protobuf import message_classes

_SCHEMA = {
    "Model": {
        1: "int64 ir_version",
        2: "string producer_name",
        7: "Graph graph",
        8: "Opset[] opset_import",
        14: "Entry[] metadata_props",
    },
    "Opset": {1: "string domain", 2: "int64 version"},
    "Entry": {1: "string key", 2: "string value"},
    "Graph": {
        1: "Node[] node",
        2: "string name",
        5: "Tensor[] initializer",
        11: "Value[] input",
        12: "Value[] output",
    },
    "Node": {
        1: "string[] input",
        2: "string[] output",
        3: "string name",
        4: "string op_type",
        5: "Attribute[] attribute",
    },
    "Attribute": {
        1: "string name",
        2: "float f",
        3: "int64 i",
        4: "bytes s",
        7: "float[] floats",
        8: "int64[] ints",
        20: "int32 type",
    },
    "Tensor": {1: "int64[] dims", 2: "int32 data_type", 8: "string name", 9: "bytes raw_data"},
    "Value": {1: "string name", 2: "Type type"},
    "Type": {1: "TensorType tensor_type"},
    "TensorType": {1: "int32 elem_type", 2: "Shape shape"},
    "Shape": {1: "Dimension[] dim"},
    "Dimension": {1: "int64 dim_value", 2: "string dim_param"},
}
_ATTRIBUTES = {1: "f", 2: "i", 3: "s", 6: "floats", 7: "ints"}  # the field for each type
_ELEMENTS = {1: "<f4", 6: "<i4", 7: "<i8", 9: "?", 11: "<f8"}


@cache
def _classes() -> dict[str, Any]:
    return message_classes(_SCHEMA)


def model(**fields: Any) -> Any:
    return _classes()["Model"](**fields)


def parsed(data: bytes) -> Any:
    """Raises ValueError unless it is a model."""
    from google.protobuf.message import DecodeError

    try:
        return _classes()["Model"].FromString(data)
    except DecodeError as error:
        raise ValueError("it is not an ONNX model") from error


def node(op: str, inputs: Sequence[str], outputs: Sequence[str], name: str = "", /, **attributes: Any) -> Any:
    own = [_attribute(key, value) for key, value in sorted(attributes.items()) if value is not None]
    return _classes()["Node"](op_type=op, input=inputs, output=outputs, name=name or None, attribute=own)


def attributes_of(node: Any) -> dict[str, Any]:
    found = {each.name: getattr(each, _ATTRIBUTES[each.type]) for each in node.attribute}
    return {name: value if isinstance(value, int | float | bytes) else list(value) for name, value in found.items()}


def tensor(array: NDArray[Any], name: str) -> Any:
    kind = next(number for number, dtype in _ELEMENTS.items() if dtype == array.dtype)
    return _classes()["Tensor"](dims=array.shape, data_type=kind, name=name, raw_data=array.tobytes())


def array_of(tensor: Any) -> NDArray[Any]:
    return np.frombuffer(tensor.raw_data, _ELEMENTS[tensor.data_type]).reshape(tuple(tensor.dims))


def declared(name: str, shape: Sequence[int | str]) -> Any:
    """An input or output of float32."""
    sizes = [{"dim_param" if isinstance(size, str) else "dim_value": size} for size in shape]
    return _classes()["Value"](name=name, type={"tensor_type": {"elem_type": 1, "shape": {"dim": sizes}}})


def shape_of(value: Any) -> tuple[int, ...]:
    """A size that varies is 0."""
    return tuple(each.dim_value for each in value.type.tensor_type.shape.dim)


def _attribute(name: str, value: Any) -> dict[str, Any]:
    value = value.encode() if isinstance(value, str) else value
    if isinstance(value, list | tuple | range):
        kind = 7 if all(isinstance(each, Integral) for each in value) else 6
    else:
        kind = 3 if isinstance(value, bytes) else 2 if isinstance(value, Integral) else 1
    return {"name": name, "type": kind, _ATTRIBUTES[kind]: int(value) if kind == 2 else value}
