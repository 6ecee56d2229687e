"""What edgefl offers to programs, as plain values. tests/stored/names-*.json hold `everything` of a release."""

import dataclasses
import inspect
import json
import re
import subprocess
import typing
from pathlib import Path

import typer

import edgefl
import edgefl.strategies
import edgefl_kernels
from edgefl.cli import app
from edgefl.job import Job, load_job
from edgefl.strategies.registry import BUILT_IN
from tests.support.programs import require

ROOT = Path(__file__).parents[2]
# As python.md and strategies.md list them.
MEMBERS = [
    f"edgefl.{owner}.{member}"
    for owner, members in {
        "Result": "folder accuracy accuracy_kind accuracy_source rounds bytes_up bytes_down seconds",
        "strategies.Fleet": "round size classes devices sample random new_model run ask label_counts",
        "strategies.Strategy": "personal aggregate start step outcome",
        "strategies.Aggregator": "__call__ by",
        "strategies.Model": "weights with_weights moved_by",
        "strategies.Change": "weights buffers",
        "strategies.Update": "device samples steps loss weights",
        "strategies.Evaluation": "device samples correct loss",
        "strategies.Statistics": "device classes counts means scatter",
    }.items()
    for member in members.split()
]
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


def declarations(scratch):
    """The C header's macros, constants, fields and functions, with its comments and spacing gone."""
    (scratch / "edgefl.h").write_text((ROOT / "device/firmware/include/edgefl.h").read_text())
    command = [require("gcc"), "-fpreprocessed", "-dD", "-E", "-P", scratch / "edgefl.h"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    macros = re.findall(r"^#define (\w+)", text, re.MULTILINE)
    code = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
    enums = {name: re.findall(r"[^,\s][^,]*", body) for body, name in re.findall(r"enum {(.*?)} (\w+)", code, re.S)}
    structs = {name: body.split(";")[:-1] for body, name in re.findall(r"struct {(.*?)} (\w+)", code, re.S)}
    members = {name: [" ".join(each.split()) for each in found] for name, found in (enums | structs).items()}
    statements = [" ".join(each.split()) for each in re.sub(r"typedef \w+ {.*?}", "", code, flags=re.S).split(";")]
    return sorted({*macros, *(each for each in statements if "(" in each or "[" in each)}), members


def everything(scratch):
    return {
        "exported": exported(),
        "parameters": {name: parameters(name) for name in [*exported(), *MEMBERS]},
        "commands": commands(),
        "job_defaults": job_defaults(),
        "job_choices": job_choices(),
        "header": declarations(scratch),
    }
