"""A program's layers as they travel: JSON, which is read strictly and checked against the program."""

import json
import math

from msgspec import Struct, ValidationError, convert, to_builtins

from edgefl_broker.errors import EdgeflError
from edgefl_device.engines.native.layers import MOST_VALUES, AnyLayer, BatchNorm, Count, Dropout, Shape, require
from edgefl_device.program import Program

FORMAT = 1
_MOST_BYTES, _MOST_LAYERS = 1 << 20, 600
_MOST_SAMPLE_VALUES = 1 << 25  # in all of a network's tensors


class UncoveredError(EdgeflError):
    """The native engine cannot run this program. The text says why, in a clause."""


class Network(Struct, frozen=True, forbid_unknown_fields=True):
    layers: tuple[AnyLayer, ...]
    outputs: Count  # the numbers of two flat tensors
    features: Count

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


class LayerList(Struct, frozen=True, forbid_unknown_fields=True):
    training: Network
    forward: Network
    log_softmax: bool = False  # a classifier's scores are that of its outputs
    last_values: tuple[Count, ...] = ()  # where in a flat sample each output of a forecast starts from

    def to_bytes(self) -> bytes:
        return json.dumps({"format": FORMAT, **to_builtins(self)}, separators=(",", ":")).encode()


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
        found = convert(fields, LayerList)
        found.training.shapes(program, program.training_shape)
        found.forward.shapes(program, program.shape)
        for layer in found.forward.layers:
            as_in_training = isinstance(layer, Dropout) or (isinstance(layer, BatchNorm) and layer.batch)
            require(not as_in_training, "it evaluates as in training")
        require(len(found.last_values) == program.outputs * (program.loss == "forecast"), "its last values")
        require(all(place < math.prod(program.shape) for place in found.last_values), "its last values")
    except (ValidationError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise UncoveredError(f"its list of layers is not usable ({error!s:.200})") from error
    return found
