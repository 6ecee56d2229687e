"""Compiles. Only a child process imports this, so that a device never holds LLVM itself."""

from collections.abc import Mapping
from importlib import import_module

from edgefl_device.engines.native.layer_list import read_layers
from edgefl_device.engines.native.plan import passes_of, plan_forward
from edgefl_device.program import Program
from edgefl_kernels.training.code import Code
from edgefl_kernels.training.cpu import Cpu
from edgefl_kernels.training.link import link
from edgefl_kernels.training.specialise import specialise


def model(outline: bytes, layers: bytes, trains: bool, target: Cpu) -> bytes:
    listed = read_layers(program := Program.from_outline(outline, layers))
    return _image(
        passes_of(program, listed, target) if trains else plan_forward(program, listed, target).passes, target
    )


def kernel(name: str, target: Cpu) -> bytes:
    return _image(import_module(f"{__package__}.{name}").passes(target), target)


def _image(passes: Mapping[str, Code], target: Cpu) -> bytes:
    module, machine = specialise(passes, target)
    return link(machine.emit_object(module)).to_bytes()
