"""The two computations of a program, written in torch and recorded."""

import torch
from torch import nn

from edgefl.compiler.layers import Layer, running_layers
from edgefl.compiler.probed import ProbedModule, named_tensors
from edgefl.compiler.recorder import Recorder
from edgefl.compiler.tape import Tape
from edgefl_broker.errors import EdgeflError

Tensors = dict[str, torch.Tensor]


def slot_inputs(probed: ProbedModule) -> Tensors:
    """The module's own tensors and a made-up mean and deviation, under their names in the graphs."""
    tensors, channels = named_tensors(probed.module), probed.shape[0]
    groups = {
        "weight": [tensors[name] for name in probed.weights],
        "buffer": [tensors[name] for name in probed.buffers],
        "constant": [torch.rand(channels) - 0.5, torch.rand(channels) + 0.5, *(tensors[n] for n in probed.constants)],
    }
    return {f"{prefix}{index}": tensor for prefix, group in groups.items() for index, tensor in enumerate(group)}


def training_inputs(probed: ProbedModule, batch: int, prototypes: bool) -> Tensors:
    inputs = {
        "x": torch.randn(batch, probed.feature_width) if probed.cached_features else probed.samples(batch),
        "targets": probed.objective.example_targets(batch, probed.outputs),
    }
    if prototypes:
        inputs |= {"prototypes": torch.randn(batch, probed.feature_width), "pull": torch.rand(batch, 1)}
    return inputs | {"scale": torch.tensor([1 / batch])} | slot_inputs(probed)


def forward(probed: ProbedModule, inputs: Tensors) -> Tensors:
    shape = [-1] + [1] * (len(probed.shape) - 1)
    scores, features = probed.run((inputs["x"] - inputs["constant0"].view(shape)) / inputs["constant1"].view(shape))
    return {"scores": scores, "features": features}


def training_forward(probed: ProbedModule, inputs: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
    if probed.cached_features and probed.head:
        return nn.functional.linear(inputs["x"], probed.head.weight, probed.head.bias), inputs["x"]
    outputs = forward(probed, inputs)
    return outputs["scores"], outputs["features"]


def new_buffers(probed: ProbedModule) -> Tensors:
    tensors = named_tensors(probed.module)
    return {f"new_buffer{index}": tensors[name] for index, name in enumerate(probed.buffers)}


def trace_forward(probed: ProbedModule, batch: int) -> Tape:
    probed.reset(training=False)
    inputs = {"x": probed.samples(batch), **slot_inputs(probed)}
    with running_layers(probed.module) as layers, (recorder := Recorder(inputs, layers)):
        outputs = forward(probed, inputs)
        outputs["features"] = outputs["features"].reshape(batch, -1)
    return recorder.finish(outputs)


def trace_gradient(probed: ProbedModule, batch: int, prototypes: bool) -> Tape:
    probed.reset(training=True)
    inputs = training_inputs(probed, batch, prototypes)
    weights = [inputs[f"weight{index}"] for index in range(len(probed.weights))]
    with running_layers(probed.module) as layers, (recorder := Recorder(inputs, layers)):
        scores, features = training_forward(probed, inputs)
        loss, surrogate = probed.objective.traced_loss(scores, inputs["targets"], inputs["scale"])
        if prototypes:
            miss = features.detach().reshape(batch, -1) - inputs["prototypes"]
            pulled = miss * inputs["pull"]
            loss = loss + (pulled * miss).sum()
            surrogate = surrogate + (features.reshape(batch, -1) * (pulled * (2 * inputs["scale"]))).sum()
        gradients = _gradients(probed, surrogate, weights)
        outputs = {"loss": loss.view(1), **gradients, **new_buffers(probed)}
    return recorder.finish(outputs)


def _gradients(probed: ProbedModule, surrogate: torch.Tensor, weights: list[torch.Tensor]) -> Tensors:
    try:
        gradients = torch.autograd.grad(surrogate, weights, allow_unused=True) if surrogate.requires_grad else ()
    except RuntimeError as error:
        raise Layer().refusal(f"has a step that torch cannot differentiate ({error})") from error
    found = {f"gradient{index}": gradient for index, gradient in enumerate(gradients) if gradient is not None}
    for index, name in enumerate(probed.weights):
        if f"gradient{index}" not in found:
            path = name.rpartition(".")[0]
            layer = Layer(path, type(probed.module.get_submodule(path)).__name__)
            raise EdgeflError(
                f'{layer} gets no gradient for "{name}": it is unused, '
                "or comes before a detach() or a step without a derivative. Remove it, or freeze it with model.train."
            )
    return found
