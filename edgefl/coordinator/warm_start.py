"""Weights mean something only with the columns, scaling and outputs that they were trained with. These carry them."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from edgefl.fleet.fleet import Fleet
from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl.support.plaintext import listed
from edgefl.support.weights import CONTEXT, read_context
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import class_key
from edgefl_device.data.names import name_key

_SCALES = ("mean", "deviation", "target_scale")


def context_metadata(fleet: Fleet) -> dict[str, str]:
    """For a safetensors file of the fleet's model."""
    schema, scales = fleet.schema, {key: getattr(fleet.schema, key, None) for key in _SCALES}
    context = {"format": 1, **_settings(fleet.job), "outputs": schema.classes, "columns": schema.columns}
    context["channels"] = schema.shape[0]
    return {CONTEXT: json.dumps(context | {key: own.tolist() for key, own in scales.items() if own is not None})}


def warm_schema(job: Job, schema: Schema, *, warn: bool = False) -> Schema:
    """The schema that the job's starting weights need, with any further classes after theirs."""
    for path in {table.weights: None for table in job.architectures.values() if table.weights}:
        if (context := read_context(path)) is None:
            if warn and job.data.normalize:
                log.warning(
                    "model.weights: %s does not say how its samples were scaled, or what its outputs are. This run "
                    "scales by the fleet's data, and has the outputs %s.", path.name, listed(schema.classes, 10)
                )  # fmt: skip
            continue
        where = f"model.weights: {path} was trained"
        for key, now in _settings(job).items():
            if context[key] != now:
                raise EdgeflError(
                    f"{where} with {key} = {json.dumps(context[key])}, and this job has {json.dumps(now)}."
                )
        if context["channels"] != schema.shape[0] or _differ(job, context["columns"], schema.columns):
            theirs = listed(context["columns"], 20) or f"{context['channels']} channels"
            ours = listed(schema.columns, 20) or schema.shape[0]
            raise EdgeflError(f"{where} on {theirs}, and the devices have {ours}. Name theirs in data.features.")
        unscaled = {"mean": [0] * schema.shape[0], "deviation": [255 if schema.pixels else 1] * schema.shape[0]}
        context = unscaled | context
        scales: dict[str, Any] = {key: np.array(context[key], np.float32) for key in _SCALES if key in context}
        same_names = set(map(name_key, context["columns"])) == set(map(name_key, schema.columns))
        columns = tuple(context["columns"]) if same_names else schema.columns
        schema = replace(schema, columns=columns, classes=_outputs(job, context, schema, where, warn), **scales)
    return schema


def _settings(job: Job) -> dict[str, Any]:
    return {"objective": job.objective.kind, "scaling by device": job.data.normalize == "device"}


def _differ(job: Job, theirs: list[str], ours: tuple[str, ...]) -> bool:
    """data.features may map wholly other names onto the channels, in order."""
    old, new = set(map(name_key, theirs)), set(map(name_key, ours))
    moved = any(
        name_key(name) in old and name_key(name) != name_key(was) for name, was in zip(ours, theirs, strict=False)
    )
    return bool(old and new) and old != new and (moved or not job.data.features)


def _outputs(job: Job, context: dict[str, Any], schema: Schema, where: str, warn: bool) -> tuple[str, ...]:
    theirs = tuple(context["outputs"])
    old, now = set(map(class_key, theirs)), set(map(class_key, schema.classes))
    if not job.objective.traits.has_classes:
        if list(map(class_key, theirs)) != list(map(class_key, schema.classes)):
            raise EdgeflError(f"{where} to give {listed(theirs)}, and this job wants {listed(schema.classes)}.")
        return schema.classes
    new = tuple(name for name in schema.classes if class_key(name) not in old)
    gone = [name for name in theirs if class_key(name) not in now]
    if warn and new:
        renamed = f" No device holds {listed(gone)}: if one was only renamed, give it its old name." if gone else ""
        log.warning("The starting weights do not know %s, which the model must learn afresh.%s", listed(new), renamed)
    return schema.classes if job.data.classes or not old & now else theirs + new
