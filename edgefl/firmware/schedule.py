"""The C statements that run a graph, in order, before their values have addresses."""

from collections.abc import Mapping
from dataclasses import dataclass

from edgefl.firmware.graph import Operation, SampleGraph, Tensor
from edgefl_device.program import Program


@dataclass(frozen=True, eq=False)
class Step:
    code: str | Operation  # {0}, {1}, … stand for the addresses of `reads` and then of `writes`
    reads: tuple[Tensor, ...] = ()
    writes: tuple[Tensor, ...] = ()


def forward_steps(graph: SampleGraph) -> list[Step]:
    steps = [_step(operation) for operation in graph.operations]
    for name, tensor in graph.outputs.items():
        steps.append(Step(f"memcpy({name}, {{0}}, {tensor.size} * sizeof(float));", (tensor,)))
    return steps


def gradient_steps(graph: SampleGraph, program: Program) -> list[Step]:
    """Each weight's gradient joins the total as soon as it is known and that weight has been read for the last time."""
    steps = [_step(operation) for operation in graph.operations]
    makers = {step.writes[0].home: (step, operation) for step, operation in zip(steps, graph.operations, strict=True)}
    steps.append(Step("loss = *{0};", (graph.outputs["loss"],)))
    additions = {
        f"weight{index}": Step(
            f"efl_add_scaled(total + {slot.offset}, {{0}}, 1, {slot.size});", (graph.outputs[f"gradient{index}"],)
        )
        for index, slot in enumerate(program.weights)
    }
    for (weight, addition), slot in zip(list(additions.items()), program.weights, strict=True):
        maker, operation = makers.get(addition.reads[0].home, (None, None))
        readers = [step for step in (*steps, *additions.values()) if _touches(step, addition.reads[0].home)]
        if maker and operation and len(readers) == 2 and _is_outer_product(operation, graph.inputs):
            rows, columns = operation.outputs[0].shape
            steps.remove(maker)
            code = f"efl_add_outer(total + {slot.offset}, {{0}}, {{1}}, {rows}, {columns});"
            additions[weight] = Step(code, operation.inputs)
    for weight, addition in additions.items():
        awaited = {tensor.home for tensor in addition.reads}
        ready = [
            position
            for position, step in enumerate(steps)
            if _touches(step, weight) or any(tensor.home in awaited for tensor in step.writes)
        ]
        steps.insert(max(ready, default=-1) + 1, addition)
    for name, draw in _drawn_inputs(graph, program).items():
        if users := [position for position, step in enumerate(steps) if _touches(step, name)]:
            steps.insert(users[0], draw)
    return steps


def _drawn_inputs(graph: SampleGraph, program: Program) -> dict[str, Step]:
    """The inputs that are made on the spot, so that they take memory only while they are needed."""
    codes = {"targets": f"memset({{0}}, 0, {program.classes} * sizeof(float)), {{0}}[example->label] = 1;"}
    for index, mask in enumerate(program.masks):
        codes[f"mask{index}"] = f"efl_draw_mask({{0}}, {mask.size}, example->key, {index}, {int(mask.keep * 2**24)});"
    return {name: Step(code, writes=(graph.inputs[name],)) for name, code in codes.items()}


def _touches(step: Step, home: str) -> bool:
    return any(tensor.home == home for tensor in step.reads + step.writes)


def _is_outer_product(operation: Operation, inputs: Mapping[str, Tensor]) -> bool:
    """Of two vectors that are not weights, which may change before it is added."""
    return (
        _is_plain_product(operation)
        and tuple(tensor.size for tensor in operation.inputs) == operation.outputs[0].shape
        and not any(tensor.home in inputs and tensor.home.startswith("weight") for tensor in operation.inputs)
    )


def _is_plain_product(operation: Operation) -> bool:
    return operation.node.op_type == "Gemm" and operation.attribute("alpha", 1) == operation.attribute("beta", 1) == 1


def _step(operation: Operation) -> Step:
    """A vector times a matrix goes to dense.c, and all else to a generated kernel."""
    code: str | Operation = operation
    if _is_plain_product(operation) and operation.outputs[0].shape[0] == 1:
        _, matrix, *bias = operation.inputs
        rows, columns = matrix.shape
        if not operation.attribute("transB"):
            code = code if bias else f"efl_dense_back({{2}}, {{1}}, {{0}}, {rows}, {columns});"
        elif not bias:
            code = f"efl_dense({{2}}, {{1}}, {{0}}, NULL, {rows}, {columns});"
        elif bias[0].size == rows:
            code = f"efl_dense({{3}}, {{1}}, {{0}}, {{2}}, {rows}, {columns});"
    return Step(code, operation.inputs, operation.outputs)
