"""The C statements that run a graph, in order, before their values have addresses."""

from dataclasses import dataclass

from edgefl.platforms.firmware.graph import Operation, SampleGraph, Tensor
from edgefl.platforms.firmware.products import is_outer_product, own_call
from edgefl_device.program import CLASSIFIER, Program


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
    outer = _outer_products(graph)
    steps = [_step(operation) for operation in graph.operations if operation.outputs[0].home not in outer]
    steps.append(Step("loss = *{0};", (graph.outputs["loss"],)))
    for index, slot in enumerate(program.weights):
        gradient = graph.outputs[f"gradient{index}"]
        addition = Step(f"efl_add_scaled(total + {slot.offset}, {{0}}, 1, {slot.size});", (gradient,))
        if product := outer.get(gradient.home):
            rows, columns = product.outputs[0].shape
            addition = Step(f"efl_add_outer(total + {slot.offset}, {{0}}, {{1}}, {rows}, {columns});", product.inputs)
        awaited = {tensor.home for tensor in addition.reads}
        earlier = [
            position
            for position, step in enumerate(steps)
            if _touches(step, f"weight{index}") or any(tensor.home in awaited for tensor in step.writes)
        ]
        steps.insert(max(earlier, default=-1) + 1, addition)
    for name, draw in _drawn_inputs(graph, program).items():
        if users := [position for position, step in enumerate(steps) if _touches(step, name)]:
            steps.insert(users[0], draw)
    return steps


def _outer_products(graph: SampleGraph) -> dict[str, Operation]:
    """The gradients that can be added without ever being stored, as a dense layer's can.

    Their factors must not be weights, which may have changed by then.
    """
    read = {tensor.home for operation in graph.operations for tensor in operation.inputs}
    return {
        operation.outputs[0].home: operation
        for operation in graph.operations
        if is_outer_product(operation)
        and operation.outputs[0].home not in {*read, graph.outputs["loss"].home}
        and not any(tensor.home.startswith("weight") for tensor in operation.inputs)
    }


def _drawn_inputs(graph: SampleGraph, program: Program) -> dict[str, Step]:
    """The inputs that are made on the spot, so that they take memory only while they are needed."""
    codes = {}
    if program.loss == CLASSIFIER:
        codes["targets"] = f"memset({{0}}, 0, {program.outputs} * sizeof(float)), {{0}}[example->label] = 1;"
    for index, mask in enumerate(program.masks):
        codes[f"mask{index}"] = f"efl_draw_mask({{0}}, {mask.size}, example->key, {index}, {int(mask.keep * 2**24)});"
    return {name: Step(code, writes=(graph.inputs[name],)) for name, code in codes.items()}


def _touches(step: Step, home: str) -> bool:
    return any(tensor.home == home for tensor in step.reads + step.writes)


def _step(operation: Operation) -> Step:
    return Step(own_call(operation) or operation, operation.inputs, operation.outputs)
