"""The final models: written to the run folder, and handed to the devices."""

import json
from pathlib import Path

import safetensors.numpy

from edgefl.coordinator.plan import Plan
from edgefl.fleet.requests import KeepModel
from edgefl.strategies import Fleet, Outcome
from edgefl_broker.abilities import Ability
from edgefl_broker.errors import EdgeflError
from edgefl_device.files import write_atomically


def hand_over(outcome: Outcome, plan: Plan, fleet: Fleet, folder: Path) -> None:
    from edgefl.compiler import standalone, standalone_layout, state_dict

    if outcome.single is None and outcome.assigned is None:
        raise EdgeflError("The strategy ended with several models, and did not say which device uses which.")
    metadata = {
        "classes": json.dumps(fleet.classes),
        "columns": json.dumps(fleet.schema.columns),
        "window": str(plan.job.data.window),
        "reader": plan.job.data.reader().to_json(),
    }
    as_file, as_weights = [], []
    for model in outcome.models:
        file = standalone(model.program, model.values, metadata, prototypes=outcome.prototypes)
        layout = standalone_layout(model.program, file) if outcome.own_weights else None
        as_file.append(KeepModel(model, file=file, layout=layout, prototypes=None))
        as_weights.append(KeepModel(model, file=None, layout=layout, prototypes=outcome.prototypes))
        if not outcome.own_weights:
            module = outcome.module() if outcome.module else fleet.catalogue.module()
            weights = safetensors.numpy.save(state_dict(model.program, module, model.values))
            names = ("model", "weights") if outcome.single else (f"models/{model.name}",) * 2
            (folder / names[0]).parent.mkdir(exist_ok=True)
            write_atomically(folder / f"{names[0]}.onnx", file)
            write_atomically(folder / f"{names[1]}.safetensors", weights)

    def task(device: str, model: int) -> KeepModel:
        return (as_file if fleet.members[device].abilities & Ability.MODEL_FILE else as_weights)[model]

    list(fleet.ask({device: task(device, model) for device, model in outcome.users(fleet.devices).items()}))
