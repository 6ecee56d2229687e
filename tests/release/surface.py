"""What a version of edgefl offers to programs, as plain values. It runs under the release and under today's code."""

import dataclasses
import inspect
import json
import typing
from pathlib import Path

import numpy as np
import typer

import edgefl
import edgefl.strategies
import edgefl_kernels
from edgefl.cli import app
from edgefl.job import Job, load_job
from edgefl.strategies.fedproto import FedProto
from edgefl.strategies.registry import BUILT_IN

MODULES = (edgefl, edgefl.strategies, edgefl_kernels)
_NO_DEFAULT = (inspect.Parameter.empty, dataclasses.MISSING)


def plain(value):
    return json.loads(json.dumps(value, default=lambda other: getattr(other, "__name__", str(other))))


def find(name):
    """The object of a dotted name such as edgefl.strategies.Fleet.run. A dataclass's field counts too."""
    module = max((each for each in MODULES if name.startswith(each.__name__ + ".")), key=lambda m: len(m.__name__))
    found = module
    for part in name.removeprefix(module.__name__ + ".").split("."):
        found = getattr(found, "__dataclass_fields__", {}).get(part) or getattr(found, part)
    return found


def exported():
    return [f"{module.__name__}.{name}" for module in MODULES for name in module.__all__]


def parameters(name):
    """Each argument's position if it can be given by one, and its default if it has one."""
    found = find(name)
    if not (inspect.isfunction(found) or dataclasses.is_dataclass(found)):
        return {}
    return {
        each.name: ({} if each.kind is each.KEYWORD_ONLY else {"position": position})
        | ({} if any(each.default is none for none in _NO_DEFAULT) else {"default": plain(each.default)})
        for position, each in enumerate(inspect.signature(found).parameters.values())
    }


def commands(command=None, name="edgefl"):
    """For each command, what each flag takes. Its arguments go by their position."""
    command = command or typer.main.get_command(app)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    found = {name: {}}
    for each in command.params:
        form = {"values": 0 if getattr(each, "is_flag", False) else each.nargs, "repeats": each.multiple}
        form |= {} if each.required else {"default": plain(each.default)}
        for flag in [f"#{arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts:
            found[name][flag] = form
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found


def job_defaults():
    def flat(table, prefix):
        for key, value in table.items():
            yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [(prefix + key, value)]

    found = dict(flat(load_job({}).model_dump(mode="json"), ""))
    found |= flat(load_job({"models": {"NAME": {}}}).model_dump(mode="json")["models"], "models.")
    found.pop("models")
    for name, strategy in BUILT_IN.items():
        found[f"strategy {name}"] = True
        found |= {f"strategy {name}: {field.name}": plain(field.default) for field in dataclasses.fields(strategy)}
    return {key: value for key, value in found.items() if not key.endswith((": aggregate", ": selection"))}


def job_choices():
    """Overrides for each word that a key may be."""
    tables = {name: field.annotation for name, field in Job.model_fields.items()}
    found = [
        [f"{name}.{key}={json.dumps(word)}"]
        for name, table in tables.items()
        for key, field in getattr(table, "model_fields", {}).items()
        if typing.get_origin(field.annotation) is typing.Literal
        for word in typing.get_args(field.annotation)
    ]
    return found + [
        [f"strategy.name={name}", f"strategy.{key}={json.dumps(word)}"]
        for name, strategy in BUILT_IN.items()
        for key, annotation in typing.get_type_hints(strategy).items()
        if typing.get_origin(annotation) is typing.Literal
        for word in typing.get_args(annotation)
    ]


class _DigestError(Exception):
    """Ends a run as soon as its program is known."""


class Plain(edgefl.strategies.Strategy):
    def start(self, fleet):
        raise _DigestError(fleet.new_model().program.digest.hex())


class WithPrototypes(FedProto):
    start = Plain.start


def digest(model, shape, strategy, out):
    """Of the program that a job with this [model] table sends to its devices."""
    x = np.random.default_rng(0).normal(size=(12, *shape)).astype(np.float32)
    job = {"model": model, "split": {"devices": 1}, "strategy": {"name": f"{__file__}:{strategy}"}}
    try:
        edgefl.simulate(job, data=(x, np.arange(12) % 3), out=out, workers=1, report=False)
    except Exception as error:  # the job loads this file again, so the class is another
        if type(error).__name__ == _DigestError.__name__:
            return str(error)
        raise
    raise AssertionError("the strategy never started")


def everything(members, programs, folder):
    return {
        "exported": exported(),
        "parameters": {name: parameters(name) for name in [*exported(), *members]},
        "commands": commands(),
        "job_defaults": job_defaults(),
        "job_choices": job_choices(),
        "digests": {name: digest(*program, Path(folder, name)) for name, program in programs.items()},
    }
