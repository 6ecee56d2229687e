"""Training only some layers."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from edgefl.compiler.models.marks import FROZEN
from edgefl_broker.errors import EdgeflError


def freeze_others(module: nn.Module, patterns: Sequence[str]) -> None:
    """Train the layers and parameters that a pattern names, with all that is inside them, and freeze the rest."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    names = [*parameters, *dict(module.named_buffers())]
    for pattern in patterns:
        if not any(_matches(name, [pattern]) for name in names):
            layers = dict.fromkeys(name.rpartition(".")[0] or name for name in names)
            raise EdgeflError(f'model.train: "{pattern}" names no layer with weights. There are: {", ".join(layers)}.')
    chosen = {id(parameter) for name, parameter in parameters.items() if _matches(name, patterns)}
    for parameter in parameters.values():
        parameter.requires_grad_(id(parameter) in chosen)
    for name, layer in module.named_modules():
        if getattr(layer, "track_running_stats", False) and not layer.affine and not _matches(name, patterns):
            setattr(layer, FROZEN, True)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*") for pattern in patterns)
