"""The process that compiles and checks a program's layers, so that a device never holds Numba or LLVM itself.

It reads the program on its input, and writes the machine code, or why there is none, on its output.
"""

import contextlib
import sys
from importlib import import_module
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_device.engines.native.check import check
from edgefl_device.engines.native.engine import NativeEngine
from edgefl_device.engines.native.layer_list import read_layers
from edgefl_device.engines.native.plan import passes_of
from edgefl_device.engines.native.store import REFUSED, library_folder
from edgefl_device.program import Program
from edgefl_kernels.training.cpu import Cpu
from edgefl_kernels.training.link import link
from edgefl_kernels.training.machine import Image, Machine
from edgefl_kernels.training.specialise import specialise


def build(program: Program, target: Cpu, library: Path) -> Image:
    layers = read_layers(program)
    module, machine = specialise(passes_of(program, layers, target), target, library)
    image = link(machine.emit_object(module))
    check(NativeEngine(program, layers, target, Machine(image)))
    return image


def build_kernel(name: str, target: Cpu, library: Path) -> Image:
    module, machine = specialise(import_module(f"{__package__}.{name}").passes(), target, library)
    return link(machine.emit_object(module))


def main(what: int | str, target: Cpu) -> None:
    """`what` is the length of the program, or the name of a kernel."""
    given = sys.stdin.buffer.read()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            if isinstance(what, str):
                answer = build_kernel(what, target, library_folder()).to_bytes()
            else:
                answer = build(Program.from_bytes(given[:what], given[what:]), target, library_folder()).to_bytes()
    except EdgeflError as error:
        answer = REFUSED + str(error).encode()
    sys.stdout.buffer.write(answer)
