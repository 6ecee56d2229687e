import hashlib
import json
import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper
from torch import nn

from edgefl.compiler import compile_model
from edgefl_broker.errors import EdgeflError
from edgefl_device.program import Program
from edgefl_device.program.compiled import MAX_BYTES
from tests.support.training import CLASSES, with_head


@pytest.fixture(scope="module")
def program():
    return compile_model(with_head((4,), nn.Linear(4, 2), nn.BatchNorm1d(2), nn.Dropout(0.1)), (4,), CLASSES)


def with_header(program, **changes):
    (length,) = struct.unpack_from("<I", program.data, 8)
    header = json.dumps(json.loads(program.data[12 : 12 + length]) | changes).encode()
    return program.data[:8] + struct.pack("<I", len(header)) + header + program.data[12 + length :]


def test_round_trip(program):
    assert Program.from_bytes(program.data) == program
    assert (program.weight_count, program.buffer_count, program.constant_count) == (23, 5, 8)
    assert [(slot.name, slot.offset) for slot in program.head] == [("4.weight", 14), ("4.bias", 20)]


def test_unknown_header_key_is_ignored_but_stays_in_the_digest(program):
    data = with_header(program, later=1)
    assert Program.from_bytes(data) == program
    assert Program.from_bytes(data).digest == hashlib.sha256(data).digest()[:16]


@pytest.mark.parametrize(
    "changes",
    [
        {"classes": 0},
        {"classes": "3"},
        {"shape": [2**20, 2**20]},
        {"weights": [["w", [-1]]]},
        {"head": [9, None]},
        {"masks": [[2, 1.5]]},
        {"graphs": None},
        {"loss": "hinge"},
    ],
)
def test_bad_header_is_refused(program, changes):
    with pytest.raises(EdgeflError):
        Program.from_bytes(with_header(program, **changes))


def test_other_files_later_formats_and_oversized_programs_say_so(program):
    for data, message in [
        (program.graphs["forward"], "not an edgefl program"),
        (b"EFLP\x03" + program.data[5:], "format 3.*Upgrade"),
        (program.data + bytes(MAX_BYTES), "the limit"),
    ]:
        with pytest.raises(EdgeflError, match=message):
            Program.from_bytes(data)


def test_every_truncation_is_refused(program):
    for length in range(len(program.data)):
        with pytest.raises(EdgeflError):
            Program.from_bytes(program.data[:length])


def test_changed_bytes_raise_nothing_but_the_clear_error(program):
    random, opened = np.random.default_rng(0), 0
    for _ in range(200):
        data = bytearray(program.data)
        data[random.integers(len(data))] = random.integers(256)
        with suppress(EdgeflError):
            opened += Program.from_bytes(data).data == data
    assert 0 < opened < 200


EXTERNAL = onnx.TensorProto(name="t", external_data=[{"key": "location", "value": "weights.bin"}], data_location=1)


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ({"initializer": [EXTERNAL]}, "external data"),
        ({"node": [helper.make_node("Constant", [], ["t"], value=EXTERNAL)]}, "external data"),
        ({"node": [helper.make_node("Mine", [], ["t"], domain="custom")]}, "custom operator"),
        ({"node": [helper.make_node("Loop", [], ["t"], body=onnx.GraphProto(name="body"))]}, "control flow"),
    ],
)
def test_graph_that_is_not_plain_is_refused(program, addition, message):
    model = onnx.load_from_string(program.graphs["forward"])
    model.graph.MergeFrom(onnx.GraphProto(**addition))
    with pytest.raises(EdgeflError, match=message):
        Program.from_bytes(replace(program, graphs={**program.graphs, "forward": model.SerializeToString()}).data)
