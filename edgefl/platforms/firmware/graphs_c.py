"""graphs.c: a program's graphs for one sample."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from edgefl.platforms.firmware.arena import Life, place
from edgefl.platforms.firmware.graph import Operation, SampleGraph, for_one_sample
from edgefl.platforms.firmware.kernels import Kernels, generate_kernels
from edgefl.platforms.firmware.literals import C_TYPES, c_array
from edgefl.platforms.firmware.products import window_room
from edgefl.platforms.firmware.schedule import Step, forward_steps, gradient_steps
from edgefl_device.program import Program

_SOURCE = """\
/* Written by `edgefl firmware`. The functions named node… are from emx-onnx-cgen. */
#include <math.h>
#include <string.h>

#include "convolution.h"
#include "dense.h"
#include "program.h"
#include "random.h"

{kernels}
{declarations}

void efl_forward(efl_values values, const float *x, float *scores, float *features) {{
    {forward}
}}

void efl_metrics(efl_values values, const efl_example *example, const float *scores, float *sums) {{
    (void)values, (void)example, (void)scores, (void)sums;
    {metrics}
}}

float efl_gradient(efl_values values, const efl_example *example, float scale, float *total) {{
    float loss;
    {gradient}
    return loss;
}}
"""
_EXAMPLE = {
    "x": "example->x",
    "targets": "example->targets",
    "prototypes": "example->prototype",
    "pull": "(&example->pull)",
    "scale": "(&scale)",
}
_GRAPHS = {"forward": {"x": "x"}, "gradient": _EXAMPLE, "metrics": _EXAMPLE | {"scores": "scores"}}  # with their inputs


@dataclass(frozen=True)
class GraphCode:
    source: str
    arena_bytes: int
    macros: Mapping[str, int] = field(default_factory=dict)  # for the library, without their EFL_


@lru_cache(maxsize=8)
def graph_code(program: Program) -> GraphCode:
    graphs = {name: for_one_sample(program.graphs[name]) for name in _GRAPHS if name in program.graphs}
    steps = {
        name: gradient_steps(graph, program) if name == "gradient" else forward_steps(graph)
        for name, graph in graphs.items()
    }
    pairs = [(graph, step.code) for name, graph in graphs.items() for step in steps[name]]
    kernels = generate_kernels([(graph, code) for graph, code in pairs if isinstance(code, Operation)])
    memory, slots = _Memory(kernels), _slot_addresses(program)
    room = max((window_room(one) for graph in graphs.values() for one in graph.operations), default=0)
    bodies = {name: memory.body(graph, steps[name], slots | _GRAPHS[name]) for name, graph in graphs.items()}
    declarations = memory.declarations() + f"\nstatic float window_room[{room}];" * bool(room)
    source = _SOURCE.format(kernels=kernels.source, declarations=declarations, **{"metrics": ""} | bodies)
    return GraphCode(source, 4 * room + sum(dtype.itemsize * size for dtype, size in memory.arenas.items()))


def _slot_addresses(program: Program) -> dict[str, str]:
    addresses = {f"weight{index}": f"(values.weights + {slot.offset})" for index, slot in enumerate(program.weights)}
    given = sum(slot.size for slot in program.given_constants)
    for index, slot in enumerate(program.constants):
        frozen = slot.offset - given
        addresses[f"constant{index}"] = f"(values.given + {slot.offset})" if frozen < 0 else f"(efl_frozen + {frozen})"
    return addresses


class _Memory:
    """The graphs share the arenas. Each type has its own, because C lets no memory be read as another type."""

    def __init__(self, kernels: Kernels) -> None:
        self.arenas: Counter[np.dtype[Any]] = Counter()
        self._kernels = kernels
        self._tables: dict[tuple[str, str], str] = {}

    def body(self, graph: SampleGraph, steps: list[Step], given: dict[str, str]) -> str:
        addresses = given | self._place(steps)
        lines = []
        for step in steps:
            code = step.code if isinstance(step.code, str) else self._kernels.calls[step.code]
            homes = [tensor.home for tensor in step.reads + step.writes]
            for position, home in enumerate(homes):
                if home not in addresses and f"{{{position}}}" in code:
                    table = C_TYPES[graph.constants[home].dtype], c_array(graph.constants[home])
                    addresses[home] = self._tables.setdefault(table, f"table{len(self._tables)}")
            lines.append(code.format(*map(addresses.get, homes)))
        return "\n    ".join(lines)

    def declarations(self) -> str:
        tables = [f"static const {kind} {name}[] = {values};" for (kind, values), name in self._tables.items()]
        arenas = [f"static {C_TYPES[dtype]} {dtype.name}_arena[{size}];" for dtype, size in self.arenas.items()]
        return "\n".join(tables + arenas)

    def _place(self, steps: list[Step]) -> dict[str, str]:
        lives: dict[np.dtype[Any], dict[str, Life]] = {dtype: {} for dtype in C_TYPES}
        for position, step in enumerate(steps):
            for tensor in step.writes:
                lives[tensor.dtype][tensor.home] = Life(tensor.size, position, position)
            for tensor in step.reads:
                if life := lives[tensor.dtype].get(tensor.home):
                    lives[tensor.dtype][tensor.home] = replace(life, last=position)
        addresses = {}
        for dtype, of_type in lives.items():
            for home, offset in place(of_type).items():
                addresses[home] = f"({dtype.name}_arena + {offset})"
                self.arenas[dtype] = max(self.arenas[dtype], offset + of_type[home].size)
        return addresses
