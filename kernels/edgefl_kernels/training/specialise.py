"""From passes to machine code: each distinct call becomes a function with its kernel inlined and its sizes constant."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from edgefl_kernels.training.code import Address, Call, Code, Leaf, Loop, Pass, Variable
from edgefl_kernels.training.cpu import Cpu
from edgefl_kernels.training.translate import translated

_INTEGER, _POINTER = ir.IntType(64), ir.PointerType()
# The loops over a tile must unroll whole. Partial unrolling only lengthens the code and its compilation.
_OPTIONS = ("-unroll-threshold-aggressive=400", "-unroll-allow-partial=false", "-unroll-runtime=false")


def specialise(passes: Mapping[str, Code], target: Cpu) -> tuple[Any, Any]:
    """The optimised LLVM module, and the machine that can write it out. Each pass takes a frame."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for option in _OPTIONS:
        llvm.set_option("edgefl", option)
    triple = f"{target.machine}-unknown-linux-gnu"
    machine = llvm.Target.from_triple(triple).create_target_machine(target.model, opt=2, reloc="pic", codemodel="small")
    # Without "no-builtins", LLVM turns loops into calls of the C library.
    text = str(_Writer(passes, target.lanes).module).replace(") noinline", ') noinline nounwind "no-builtins"')
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    _optimise(module, machine)
    return module, machine


def _optimise(module: Any, machine: Any) -> None:
    """Kernels are tidied and inlined first: their loops must stay as they are until their lengths are known."""
    for level, names in ((0, ("sroa", "simplify_cfg", "instruction_combine", "simplify_cfg")), (3, ())):
        tuning = llvm.create_pipeline_tuning_options(speed_level=level)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
        tuning.loop_unrolling = bool(level)
        builder = llvm.create_pass_builder(machine, tuning)
        manager = builder.getModulePassManager() if level else llvm.create_new_module_pass_manager()
        for name in names:
            getattr(manager, f"add_{name}_pass")()
        if not level:
            manager.add_always_inliner_pass()
        manager.run(module, builder)


class _Writer:
    def __init__(self, passes: Mapping[str, Code], lanes: int) -> None:
        self.module, self._lanes = ir.Module(), lanes
        self._specialised: dict[str, Any] = {}
        for name in passes:
            ir.Function(self.module, ir.FunctionType(ir.VoidType(), [_POINTER]), name).attributes.add("noinline")
        for name, code in passes.items():
            function = self.module.globals[name]
            self._builder, self._frame = ir.IRBuilder(function.append_basic_block()), function.args[0]
            self._write(code.body, {})
            self._builder.ret_void()

    def _write(self, body: list[Call | Loop], turns: dict[int, Any]) -> None:
        for each in body:
            if isinstance(each, Loop):
                self._loop(each, turns)
            else:
                varying = [self._value(leaf, turns) for leaf in each.arguments if isinstance(leaf, Address | Variable)]
                self._builder.call(self._function(each), varying)

    def _loop(self, loop: Loop, turns: dict[int, Any]) -> None:
        builder, extent = self._builder, self._value(loop.extent, turns)
        before, head, body, after = builder.block, *(builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        turn = builder.phi(_INTEGER)
        builder.cbranch(builder.icmp_signed("<", turn, extent), body, after)
        builder.position_at_end(body)
        self._write(loop.body, turns | {loop.number: turn})
        turn.add_incoming(_INTEGER(0), before)
        turn.add_incoming(builder.add(turn, _INTEGER(1)), builder.block)
        rolled = self.module.add_metadata([ir.MetaDataString(self.module, "llvm.loop.unroll.disable")])
        hints = ir.MDValue(self.module, [rolled], name=str(len(self.module.metadata)))
        hints.operands = (hints, rolled)  # LLVM wants a loop's hints to begin with themselves
        builder.branch(head).set_metadata("llvm.loop", hints)
        builder.position_at_end(after)

    def _value(self, leaf: Leaf, turns: dict[int, Any]) -> Any:
        builder = self._builder
        if isinstance(leaf, Variable):
            return builder.load(builder.gep(self._frame, [_INTEGER(leaf.slot)], source_etype=_INTEGER), typ=_INTEGER)
        if isinstance(leaf, Address):
            base = (
                self._frame if leaf.base is None else builder.inttoptr(self._value(Variable(leaf.base), {}), _POINTER)
            )
            offset = _INTEGER(leaf.offset)
            for loop, floats in leaf.steps:
                offset = builder.add(offset, builder.mul(turns[loop], _INTEGER(floats)))
            return builder.gep(base, [offset], source_etype=ir.FloatType())
        if isinstance(leaf, Pass):
            return self.module.globals[leaf.name]
        return ir.DoubleType()(leaf) if isinstance(leaf, float) else _INTEGER(int(leaf))

    def _function(self, call: Call) -> Any:
        kinds = [{Address: _POINTER, Variable: _INTEGER}.get(type(leaf)) for leaf in call.arguments]
        key = repr([call.kernel, *(kind or leaf for kind, leaf in zip(kinds, call.arguments, strict=True))])
        if key not in self._specialised:
            signature = ir.FunctionType(ir.VoidType(), [kind for kind in kinds if kind])
            function = ir.Function(self.module, signature, f"{call.kernel}.{len(self._specialised)}")
            function.linkage = "internal"
            function.attributes.add("noinline")
            builder, varying = ir.IRBuilder(function.append_basic_block()), iter(function.args)
            arguments = [
                next(varying) if kind else self._value(leaf, {})
                for kind, leaf in zip(kinds, call.arguments, strict=True)
            ]
            file, name = call.kernel.split(".")
            kernel = getattr(import_module(f"{__package__}.kernels.{file}"), name)
            builder.call(translated(kernel, self.module, self._lanes), arguments)
            builder.ret_void()
            self._specialised[key] = function
        return self._specialised[key]
