"""What a model file's metadata tells the native engine: a line each for its graph's digest, outline and layers."""

import hashlib
import re
from typing import Any

import numpy as np
from msgspec import DecodeError

from edgefl_device.program.compiled import Program, Slot, Values
from edgefl_device.program.onnx_bytes import initializer_spans
from edgefl_device.support.payloads import Floats

NATIVE = "native"

_SLOT = re.compile(r"(weight|buffer|constant)\d+")


def note_of(program: Program, graph: Any) -> str:
    """Empty where the engine has no use for one."""
    if "encoder" in program.spans if program.frozen else b'"forward"' not in program.layers:
        return ""
    return "\n".join([_digest(graph), program.outline.decode(), program.layers.decode()])


def noted_program(note: str, graph: Any) -> Program:
    """Raises ValueError if the graph has been edited since, as by a tool that quantizes it."""
    try:
        digest, outline, layers = note.split("\n")
        program = Program.from_outline(outline.encode(), layers.encode())
    except (DecodeError, LookupError) as error:
        raise ValueError("it has no list of layers") from error
    if digest != _digest(graph):
        raise ValueError("its graph has been changed")
    return program


def noted_values(program: Program, file: bytes) -> Values:
    spans = initializer_spans(file)

    def vector(prefix: str, slots: tuple[Slot, ...]) -> Floats:
        values = np.zeros(sum(slot.size for slot in slots), np.float32)
        for index, slot in enumerate(slots):
            if span := spans.get(f"{prefix}{index}"):
                slot.view(values)[...] = np.frombuffer(memoryview(file)[span], "<f4").reshape(slot.shape)
        return values

    each = ("weight", program.weights), ("buffer", program.buffers), ("constant", program.constants)
    return Values(*(vector(*own) for own in each))


def _digest(graph: Any) -> str:
    """Of all but the numbers that a device fills in."""
    fixed = [tensor for tensor in graph.initializer if not _SLOT.fullmatch(tensor.name)]
    parts = (each.SerializeToString() for each in (*graph.input, *graph.output, *graph.node, *fixed))
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]
