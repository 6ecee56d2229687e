"""Runs a plan on memory that has unmapped pages around it, so that any step outside crashes the process.

Compiling each plan would take seconds. So every kernel is compiled once, with its sizes left as variables, and the
plan's loops run in Python.
"""

import ctypes
import mmap
import subprocess
import sys

import numpy as np

from edgefl_kernels.training import frame
from edgefl_kernels.training.code import Address, Call, Variable
from edgefl_kernels.training.cpu import runnable_cpus
from edgefl_kernels.training.machine import Image, Machine

_SAMPLES, _GUARD = 3, 1 << 28
_STEERING = ("system.meet", "steps.in_pieces")
_COMPILE = """
import sys
from edgefl_kernels.training.code import Address, Code, Variable
from edgefl_kernels.training.link import link
from edgefl_kernels.training.specialise import specialise
from edgefl_kernels.training.cpu import runnable_cpus
passes = {}
for kernel, kinds in (each.split(":") for each in sys.argv[1:]):
    arguments = ({"a": Address(n), "i": Variable(n), "f": 0.5}[kind] for n, kind in enumerate(kinds))
    passes.setdefault("any " + kernel, Code()).call(kernel, *arguments)
module, machine = specialise(passes, runnable_cpus()[0])
sys.stdout.buffer.write(link(machine.emit_object(module)).to_bytes())
"""


class Guarded:
    target = runnable_cpus()[0]

    def __init__(self):
        self._machines = {}

    def run(self, plan, *, at_end):
        """Each region touches the pages before it, or with `at_end` those after it."""
        self._compile(plan)
        sizes = {
            region: plan.layout.sizes[region] for region in (frame.WEIGHTS, frame.BUFFERS, frame.CONSTANTS, frame.OWN)
        }
        sizes |= {
            frame.GRADIENT: sizes[frame.WEIGHTS],
            frame.SAMPLES: _SAMPLES * plan.layout.sample_size,
            frame.RATES: 16,
        }
        sizes |= {frame.X: _SAMPLES * plan.x_size, frame.EXTRAS: _SAMPLES * plan.extra_size}
        held = {region: _guarded(4 * floats, at_end) for region, floats in sizes.items()}
        values = {region: address for region, (_, address) in held.items()}
        values |= {frame.BATCH: values[frame.SAMPLES], frame.COUNT: _SAMPLES, frame.TOTAL: _SAMPLES, frame.THREAD: 0}
        values |= {frame.PASSING: values[frame.SAMPLES], frame.X_BYTES: 4 * plan.x_size}
        for name in _names(plan):
            self._run(plan.passes[name].body, values, {})

    def _run(self, body, values, turns):
        def value(leaf):
            if isinstance(leaf, Address):
                return values[leaf.base] + 4 * (leaf.offset + sum(turns[loop] * floats for loop, floats in leaf.steps))
            return values[leaf.slot] if isinstance(leaf, Variable) else 0 if isinstance(leaf, float) else leaf

        for each in body:
            if not isinstance(each, Call):
                for turn in range(value(each.extent)):
                    self._run(each.body, values, turns | {each.number: turn})
            elif each.kernel not in _STEERING:
                arguments = np.array([value(leaf) for leaf in each.arguments], np.int64)
                self._machines[each.kernel].function(f"any {each.kernel}")(arguments.ctypes.data)

    def _compile(self, plan):
        kinds = {
            call.kernel: "".join({Address: "a", float: "f"}.get(type(leaf), "i") for leaf in call.arguments)
            for name in _names(plan)
            for call in calls(plan.passes[name].body)
            if call.kernel not in (*self._machines, *_STEERING)
        }
        if kinds:
            command = [sys.executable, "-c", _COMPILE, *map(":".join, kinds.items())]
            image = Image.from_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            self._machines |= dict.fromkeys(kinds, Machine(image))


def calls(body):
    for each in body:
        yield from [each] if isinstance(each, Call) else calls(each.body)


def _names(plan):
    return [name for name in plan.passes if name not in ("train", "clipped_sum")]


def _guarded(size, at_end):
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, pages + 2 * _GUARD, mmap.MAP_PRIVATE, mmap.PROT_READ)
    start, protect = np.frombuffer(memory, np.uint8).ctypes.data, ctypes.CDLL(None).mprotect
    assert protect(ctypes.c_void_p(start), ctypes.c_size_t(len(memory)), 0) == 0
    assert protect(ctypes.c_void_p(start + _GUARD), ctypes.c_size_t(pages), mmap.PROT_READ | mmap.PROT_WRITE) == 0
    return memory, start + _GUARD + at_end * (pages - size)
