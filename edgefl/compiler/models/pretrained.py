"""Starting from trained weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import nn

from edgefl.compiler.models.marks import FORMER_NAMES
from edgefl.support.plaintext import listed
from edgefl.support.weights import read_context, weights_path
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import class_key

Array = TypeVar("Array", torch.Tensor, NDArray[Any])


def renamed(module: nn.Module, tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Stored tensors under the module's present names."""
    tensors, own = dict(tensors), module.state_dict()
    for path, layer in module.named_modules():
        for names in getattr(layer, FORMER_NAMES, {}).items():
            old, new = (f"{path}.{name}".lstrip(".") for name in names)
            if old in tensors and old not in own and new in own and math.prod(tensors[old].shape) == own[new].numel():
                tensors[new] = tensors.pop(old).swapaxes(0, -1).reshape(own[new].shape)
    return tensors


def load_weights(
    module: nn.Module, path: Path, names: Sequence[str] = (), wider: Callable[[], nn.Module] | None = None
) -> None:
    """Load a safetensors file that holds exactly the module's tensors, tied ones under any of their names.

    Where the file names its outputs, they are matched with `names`. `wider` builds the module with one output more.
    """
    context, path = read_context(path), weights_path(path)
    try:
        tensors = safetensors.torch.load(path.read_bytes())
    except OSError as error:
        raise EdgeflError(f"model.weights: cannot read {path}: {error.strerror}.") from error
    except safetensors.SafetensorError as error:
        raise EdgeflError(
            f"model.weights: {path} is not a safetensors file ({error}). "
            "Save one with safetensors.torch.save_model(model, path)."
        ) from error
    tensors, own = renamed(module, tensors), module.state_dict(keep_vars=True)
    if context and wider and names and list(map(class_key, context["outputs"])) != list(map(class_key, names)):
        heads = {
            name for name, tensor in wider().state_dict().items() if name in own and tensor.shape != own[name].shape
        }
        if not heads:
            raise EdgeflError(
                f"model.weights: {path} gives {listed(context['outputs'], 10)}, not {listed(names, 10)}. "
                "The model's last layer does not follow the number of classes, so it cannot be rearranged. "
                "Give data.classes the file's order."
            )
        for name in heads & tensors.keys():
            tensors[name] = _by_name(tensors[name], context["outputs"], names, own[name])
    given = {id(own[name]) for name in tensors if name in own}
    problems = [
        f'"{name}" has the shape {list(tensor.shape)} in the file and {list(own[name].shape)} in the model'
        for name, tensor in tensors.items()
        if name in own and tensor.shape != own[name].shape
    ]
    problems += [
        f'"{name}" is missing from the file'
        for name, tensor in own.items()
        if id(tensor) not in given and not name.endswith("num_batches_tracked")
    ]
    problems += [f'"{name}" is not in the model' for name in sorted(tensors) if name not in own]
    problems += [f'"{name}" holds NaN' for name, tensor in tensors.items() if torch.isnan(tensor).any()]
    if problems:
        more = f"; and {len(problems) - 4} more" if len(problems) > 4 else ""
        raise EdgeflError(
            f"model.weights: {path} does not fit the model: {'; '.join(problems[:4])}{more}. "
            "Check model.source, model.args and the number of classes."
        )
    module.load_state_dict(tensors, strict=False)


def _by_name(saved: torch.Tensor, theirs: Sequence[str], ours: Sequence[str], fresh: torch.Tensor) -> torch.Tensor:
    """A new class starts as the mean of the others, so that it wins no sample until it has been learnt."""
    if saved.shape[:1] != (len(theirs),) or fresh.shape != (len(ours), *saved.shape[1:]):
        return saved  # the mismatch is reported with the rest
    rows = {class_key(name): row for name, row in zip(theirs, saved, strict=True)}
    if not (kept := [rows[key] for key in map(class_key, ours) if key in rows]):
        return fresh.detach().clone()
    return torch.stack([rows.get(class_key(name), torch.stack(kept).mean(0)) for name in ours])
