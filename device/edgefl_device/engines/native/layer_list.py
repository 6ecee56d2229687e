"""A program's layers as they travel: JSON, which is read strictly and checked against the program."""

import dataclasses
import json
import math
import types
import typing
from dataclasses import dataclass
from typing import Any

from edgefl_broker.errors import EdgeflError
from edgefl_device.engines.native.layers import KINDS, MOST_VALUES, BatchNorm, Dropout, Layer, Shape, require
from edgefl_device.program import Program

FORMAT = 1
_MOST_BYTES, _MOST_LAYERS = 1 << 20, 600
_MOST_SAMPLE_VALUES = 1 << 25  # in all of a network's tensors


class UncoveredError(EdgeflError):
    """The native engine cannot run this program. The text says why, in a clause."""


@dataclass(frozen=True)
class Network:
    layers: tuple[Layer, ...]
    outputs: int  # the numbers of two flat tensors
    features: int

    def shapes(self, program: Program, sample: tuple[int, ...]) -> list[Shape]:
        """Every tensor's."""
        shapes = [(1, 1, math.prod(sample))]
        require(len(self.layers) <= _MOST_LAYERS, f"it has more than {_MOST_LAYERS} layers")
        for layer in self.layers:
            try:
                shapes.append(layer.result(program, *(shapes[source] for source in layer.sources)))
            except (ValueError, IndexError) as error:
                raise ValueError(f"layer {len(shapes)}, {type(layer).__name__}: {error}") from None
        sizes = [math.prod(shape) for shape in shapes]
        require(min(sizes) > 0 and max(sizes) <= MOST_VALUES and sum(sizes) <= _MOST_SAMPLE_VALUES, "a tensor's size")
        outputs = math.prod(program.shape) if program.loss == "anomaly" else program.outputs
        require(shapes[self.outputs] == (1, 1, outputs), "its outputs are not the program's")
        require(shapes[self.features] == (1, 1, program.feature_width), "its features are not the program's")
        return shapes


@dataclass(frozen=True)
class LayerList:
    training: Network
    forward: Network
    log_softmax: bool = False  # a classifier's scores are that of its outputs
    last_values: tuple[int, ...] = ()  # where in a flat sample each output of a forecast starts from

    def to_bytes(self) -> bytes:
        def plain(value: Any) -> dict[str, Any]:
            return ({"kind": type(value).__name__} if isinstance(value, Layer) else {}) | dict(vars(value))

        return json.dumps({"format": FORMAT, **vars(self)}, default=plain, separators=(",", ":")).encode()


def uncovered(reason: str) -> bytes:
    """What travels in place of a list, so that a device can say why it has none."""
    return json.dumps({"format": FORMAT, "uncovered": reason[:200]}).encode()


def read_layers(program: Program) -> LayerList:
    if not program.layers:
        raise UncoveredError("the program came without a list of layers")
    try:
        require(len(program.layers) <= _MOST_BYTES, "it is too long")
        fields = json.loads(program.layers)
        require(isinstance(fields, dict) and fields.pop("format") == FORMAT, "it has another format. Upgrade edgefl")
        if "uncovered" in fields:
            raise UncoveredError("".join(filter(str.isprintable, str(fields["uncovered"])[:200])))
        found: LayerList = _read(LayerList, fields)
        found.training.shapes(program, program.training_shape)
        found.forward.shapes(program, program.shape)
        for layer in found.forward.layers:
            require(
                not isinstance(layer, Dropout) and not (isinstance(layer, BatchNorm) and layer.batch),
                "it evaluates as in training",
            )
        require(len(found.last_values) == program.outputs * (program.loss == "forecast"), "its last values")
        require(all(place < math.prod(program.shape) for place in found.last_values), "its last values")
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise UncoveredError(f"its list of layers is not usable ({error!s:.200})") from error
    return found


def _read(kind: Any, value: Any) -> Any:
    """The value as that type. Whole numbers are never negative."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _read(parts[0], value)
    if origin is tuple:
        require(isinstance(value, list), "a list is missing")
        return tuple(
            _read(*pair) for pair in zip(parts[:1] * len(value) if ... in parts else parts, value, strict=True)
        )
    if dataclasses.is_dataclass(kind):
        require(isinstance(value, dict), "an object is missing")
        made: Any = KINDS[value.pop("kind")] if kind is Layer else kind
        kinds = {field.name: field.type for field in dataclasses.fields(made)}
        return made(**{name: _read(kinds[name], each) for name, each in value.items()})
    require(
        type(value) is kind and value == value and (kind is not int or 0 <= value <= MOST_VALUES),
        f"{value!r:.40} is out of place",
    )
    return value
