"""The final models: written to the run folder, and handed to the devices."""

import json
from pathlib import Path

import safetensors.numpy

from edgefl.fleet.requests import KeepModel
from edgefl.strategies import Fleet, Model, Outcome
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.abilities import Ability
from edgefl_device.files import write_atomically


def write_models(outcome: Outcome, fleet: Fleet, folder: Path) -> None:
    from edgefl.compiler import state_dict

    if outcome.single is None and outcome.assigned is None:
        raise EdgeflError("The strategy ended with several models, and did not say which device uses which.")
    for model in () if outcome.own_weights else outcome.models:
        module = outcome.module() if outcome.module else fleet.catalogue.module()
        onnx_path, weights_path = _paths(model, outcome, folder)
        onnx_path.parent.mkdir(exist_ok=True)
        write_atomically(onnx_path, _model_file(model, outcome, fleet))
        write_atomically(weights_path, safetensors.numpy.save(state_dict(model.program, module, model.values)))


def hand_over(outcome: Outcome, fleet: Fleet, folder: Path) -> list[str]:
    """Give each device that is present its model, as `write_models` left it. Returns those that confirm."""
    from edgefl.compiler import standalone_layout

    as_file, as_weights = [], []
    for model in outcome.models:
        if outcome.own_weights:
            file = _model_file(model, outcome, fleet)
            layout = standalone_layout(model.program, file)
        else:
            file, layout = _paths(model, outcome, folder)[0].read_bytes(), None
        as_file.append(KeepModel(model, file=file, layout=layout, prototypes=None))
        as_weights.append(KeepModel(model, file=None, layout=layout, prototypes=outcome.prototypes))

    def task(device: str, model: int) -> KeepModel:
        return (as_file if fleet.members[device].abilities & Ability.MODEL_FILE else as_weights)[model]

    return list(fleet.ask({device: task(device, model) for device, model in outcome.users(fleet.devices).items()}))


def _paths(model: Model, outcome: Outcome, folder: Path) -> tuple[Path, Path]:
    onnx_name, weights_name = ("model", "weights") if outcome.single else (f"models/{model.name}",) * 2
    return folder / f"{onnx_name}.onnx", folder / f"{weights_name}.safetensors"


def _model_file(model: Model, outcome: Outcome, fleet: Fleet) -> bytes:
    from edgefl.compiler import standalone

    metadata = {
        **{key: json.dumps(value) for key, value in fleet.objective.describe(fleet.schema.classes).items()},
        "columns": json.dumps(fleet.schema.columns),
        "window": str(fleet.job.data.window),
        "reader": fleet.job.reader().to_json(),
    }
    return standalone(model.program, model.values, metadata, prototypes=outcome.prototypes)
