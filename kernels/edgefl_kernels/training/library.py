"""Each kernel as LLVM code for any shape. Numba makes it once for a vector width, and every model reuses it."""

import os
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from edgefl_kernels.training.machine import read_sealed, write_sealed


def kernel_module(name: str, lanes: int, folder: Path) -> Any:
    """A module that defines `name`, with Numba's calling convention, and nothing else that is visible."""
    path = folder / f"{name}.{lanes}.bc"
    if (bitcode := read_sealed(path)) is None:
        bitcode = _compile(name, lanes)
        with suppress(OSError):
            write_sealed(path, bitcode)
    return llvm.parse_bitcode(bitcode)


def optimise(module: Any, machine: Any, *, specialised: bool) -> None:
    """Loops are left as they are until their lengths are known."""
    tuning = llvm.create_pipeline_tuning_options(speed_level=3 if specialised else 0)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    tuning.loop_unrolling = specialised
    builder = llvm.create_pass_builder(machine, tuning)
    passes = builder.getModulePassManager()
    if not specialised:
        for name in ("sroa", "simplify_cfg", "instruction_combine", "simplify_cfg", "global_dead_code_eliminate"):
            getattr(passes, f"add_{name}_pass")()
    passes.run(module, builder)


def _compile(name: str, lanes: int) -> bytes:
    os.environ.update(EDGEFL_LANES=str(lanes), NUMBA_OPT="0", NUMBA_DISABLE_JIT="0", NUMBA_BOUNDSCHECK="0")
    file, function = name.split(".")
    dispatcher = getattr(import_module(f"edgefl_kernels.training.kernels.{file}"), function)
    dispatcher.compile(dispatcher.declared)
    (compiled,) = dispatcher.overloads.values()
    # As text, because Numba 0.62's llvmlite would put the attribute on a function's result.
    module = llvm.parse_assembly(re.sub(r"(?m)^(define .*) \{$", r"\1 alwaysinline {", compiled.library.get_llvm_str()))
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration:
            each.linkage = "external" if each.name == compiled.fndesc.mangled_name else "internal"
    module.get_function(compiled.fndesc.mangled_name).name = name
    optimise(module, llvm.Target.from_default_triple().create_target_machine(), specialised=False)
    return bytes(module.as_bitcode())
