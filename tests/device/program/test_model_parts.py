import pytest
from torch import nn

from edgefl.compiler import compile_model, read_values, standalone
from edgefl_broker.errors import ProtocolError
from edgefl_device.program.model_parts import assemble, without_constants
from edgefl_device.support.payloads import to_bytes


def test_a_model_file_travels_without_its_frozen_layers_and_arrives_whole():
    module = nn.Sequential(nn.Linear(100, 100).requires_grad_(False), nn.ReLU(), nn.Linear(100, 2))
    program = compile_model(module, (100,), 2)
    values = read_values(program, module, 0.5, 2)
    file, constants = standalone(program, values, {}), to_bytes(values.constants)
    parts = without_constants(file, program, constants)
    assert len(parts) < len(file) - 4 * 100 * 100
    assert assemble(parts, constants) == file
    for wrong in ((parts[:-1], constants), (parts, constants[4:]), (parts[:10], constants)):
        with pytest.raises(ProtocolError):
            assemble(*wrong)
