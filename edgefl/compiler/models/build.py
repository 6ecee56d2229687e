"""From a job's [model] table to a seeded torch module."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from edgefl.compiler.models.built_in import BUILT_IN
from edgefl.compiler.models.freezing import freeze_others
from edgefl.compiler.models.front_ends import Spectrogram, behind
from edgefl.compiler.models.given import Context, read_onnx
from edgefl.compiler.models.pretrained import load_weights
from edgefl.job.model import FrontEndTable
from edgefl.support.usercode import load_object
from edgefl_broker.errors import EdgeflError
from edgefl_device.support.traits import TRAITS


def build_model(
    source: str | Callable[..., nn.Module],
    shape: Sequence[int],
    classes: int,
    args: Mapping[str, Any],
    *,
    seed: int,
    weights: Path | None = None,
    train: Sequence[str] = (),
    names: Sequence[str] = (),
    context: Context | None = None,
    front_end: FrontEndTable | None = None,
    kind: str = "classification",
) -> nn.Module:
    """Call a built-in's name, "file.py:name" or a factory, or read an ONNX file, for that kind of objective.

    With `train`, only the layers it names will learn. `names` are the outputs', which `weights` are matched with.
    """
    traits = TRAITS[kind]

    def fresh(more: int = 0) -> nn.Module:
        first = front_end and Spectrogram(front_end, shape)
        inner = first.shape if first else shape
        outputs = (math.prod(inner) if traits.needs_threshold else classes) + more
        if isinstance(source, str) and source.lower().endswith(".onnx"):
            if args:
                raise EdgeflError("model.args: an ONNX file takes no options. Remove them.")
            model = read_onnx(Path(source), inner, traits, names, context or Context())
        elif context and context.layout:
            raise EdgeflError("model.layout is for an ONNX file. Any other model is given channels first. Remove it.")
        else:
            model = _called(source, inner, outputs, args, seed)
        if traits.looks_ahead and isinstance(source, str) and source in BUILT_IN:
            for parameter in model.get_submodule("head").parameters():
                nn.init.zeros_(parameter)  # so that it starts by repeating the last value
        return behind(first, model, rebuilds=traits.needs_threshold) if first else model

    module = fresh()
    if weights is not None:
        load_weights(module, weights, names, None if traits.needs_threshold else lambda: fresh(1))
    if train:
        freeze_others(module, train)
    return module


def _called(
    source: str | Callable[..., nn.Module], shape: Sequence[int], classes: int, args: Mapping[str, Any], seed: int
) -> nn.Module:
    name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
    if isinstance(source, nn.Module):
        raise EdgeflError(f"Give a function that builds the model, such as `lambda shape, classes: {name}(...)`.")
    if name in BUILT_IN and isinstance(source, str):
        _check_args(name, args)
    factory = _find(source) if isinstance(source, str) else source
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            module = factory(tuple(shape), classes, **args)
            if isinstance(module, nn.Module) and any(map(nn.parameter.is_lazy, module.parameters())):
                module.eval()(torch.zeros(2, *shape))  # lazy layers take their sizes from the first batch
                module.train()
        except EdgeflError:
            raise
        except Exception as error:
            raise EdgeflError(
                f"The model {name} failed when called with (input_shape={tuple(shape)}, classes={classes}) "
                f"and model.args: {type(error).__name__}: {error}"
            ) from error
    if not isinstance(module, nn.Module):
        raise EdgeflError(f"The model {name} must return a torch.nn.Module, but returned {type(module).__name__}.")
    return module


def _find(source: str) -> Any:
    if source in BUILT_IN:
        return BUILT_IN[source]
    if ":" not in source:
        raise EdgeflError(
            f'There is no model "{source}". Use one of {", ".join(BUILT_IN)}, "model.py:build" or "model.onnx".'
        )
    return load_object(source)


def _check_args(name: str, args: Mapping[str, Any]) -> None:
    """A built-in's options are all sizes, unless the default is a list of them or a flag."""
    defaults = inspect.getfullargspec(BUILT_IN[name]).kwonlydefaults or {}
    for key, value in args.items():
        if key not in defaults:
            raise EdgeflError(f'model.args: "{name}" has no option "{key}", only {", ".join(defaults) or "none"}.')
        if isinstance(defaults[key], bool):
            if not isinstance(value, bool):
                raise EdgeflError(f"model.args.{key} must be true or false, not {value!r}.")
            continue
        is_list = isinstance(defaults[key], tuple)
        sizes = value if is_list else [value]
        if not isinstance(sizes, list | tuple) or not all(type(size) is int and size > 0 for size in sizes):
            wanted = "a list of positive whole numbers, such as [64]" if is_list else "a positive whole number"
            raise EdgeflError(f"model.args.{key} must be {wanted}, not {value!r}.")
