"""Which of the user's layers each node of a training graph works for, told from the weights that it meets."""

from collections import defaultdict

import onnx

from edgefl_device.program import Program
from edgefl_device.trainer.batches import sample_inputs

INPUT = "(input)"  # normalisation, and whatever else comes before the first weights


def name_nodes(program: Program) -> tuple[list[str], dict[str, bytes]]:
    """The layers' names, and each training graph with nodes named `layer<position among those>_<number>`."""
    owners = {
        f"{prefix}{index}": slot.name.rpartition(".")[0] or slot.name
        for prefix, slots in (("weight", program.weights), ("constant", program.constants))
        for index, slot in enumerate(slots)
        if slot.name not in ("<mean>", "<deviation>")
    }
    models = {name: onnx.load_from_string(graph) for name, graph in program.graphs.items() if name != "forward"}
    in_order_of_use = (
        owners[value] for node in models["gradient"].graph.node for value in node.input if value in owners
    )
    names = list(dict.fromkeys([INPUT, *in_order_of_use, *owners.values()]))
    weights = {value: names.index(owner) for value, owner in owners.items()}
    gradients = {f"gradient{index}": weights[f"weight{index}"] for index in range(len(program.weights))}
    for model in models.values():
        nodes = list(model.graph.node)
        layers = _layers(nodes, dict(weights), gradients, set(sample_inputs(program)))
        for number, (node, layer) in enumerate(zip(nodes, layers, strict=True)):
            node.name = f"layer{layer}_{number}"
    return names, {name: model.SerializeToString() for name, model in models.items()}


def _layers(
    nodes: list[onnx.NodeProto], weights: dict[str, int], gradients: dict[str, int], data: set[str]
) -> list[int]:
    """A node that meets no weights belongs, going forward, to the last layer before it.

    Going backward it belongs to the next layer that it reaches, unless it only rearranges the last one's result.
    """
    met: list[int | None] = []
    for node in nodes:
        met.append(max((weights[value] for value in node.input if value in weights), default=None))
        if node.op_type == "Shape":
            continue
        if not data.isdisjoint(node.input):
            data.update(node.output)
        elif (layer := met[-1]) is not None:
            weights |= dict.fromkeys(node.output, layer)

    forward, reaches = {"loss"}, defaultdict(int, gradients)
    for node, layer in zip(reversed(nodes), reversed(met), strict=True):
        if not forward.isdisjoint(node.output):
            forward.update(node.input)
        reached = max(reaches[value] for value in node.output) if layer is None else layer
        for value in node.input:
            reaches[value] = max(reaches[value], reached)

    layers, made_by, handed_back = [], defaultdict[str, int](int), set[str]()
    for node, layer in zip(nodes, met, strict=True):
        sources, goes_forward = data.intersection(node.input), not forward.isdisjoint(node.output)
        rearranges = bool(sources) and sources <= handed_back
        if not goes_forward and (layer is not None or rearranges):
            handed_back.update(node.output)
        if layer is None and (goes_forward or rearranges):
            layer = max((made_by[value] for value in sources), default=0)
        layers.append(max(reaches[value] for value in node.output) if layer is None else layer)
        made_by.update(dict.fromkeys(node.output, layers[-1]))
    return layers
