"""How the compiler names a layer and says that it cannot do it."""

from torch import nn

from edgefl_broker.errors import EdgeflError


def describe(name: str, layer: nn.Module) -> str:
    return f'Layer "{name}" ({type(layer).__name__})' if name else f"The model's own code ({type(layer).__name__})"


def refusal(layer: str, reason: str) -> EdgeflError:
    return EdgeflError(f"{layer} {reason}, which devices cannot do. docs/models.md lists what they can.")
