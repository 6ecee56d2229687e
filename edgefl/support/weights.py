"""Finding saved weights, and what they were trained with."""

import json
from pathlib import Path
from typing import Any

import safetensors

from edgefl_broker.errors import EdgeflError

CONTEXT = "edgefl"  # the key in a safetensors file's metadata


def weights_path(path: Path) -> Path:
    """The file that model.weights names, itself or as a run folder."""
    if not path.is_dir():
        return path
    if not (file := path / "weights.safetensors").exists():
        several = sorted(path.glob("models/*.safetensors"))
        cure = f"Name one of its models, such as {several[0]}." if several else "Has that run finished?"
        raise EdgeflError(f"model.weights: {path} holds no weights.safetensors. {cure}")
    return file


def read_context(path: Path) -> dict[str, Any] | None:
    """None for weights that no run of ours wrote, and for a file whose faults loading it will name."""
    file = weights_path(path)
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            text = (opened.metadata() or {}).get(CONTEXT)
    except (OSError, safetensors.SafetensorError):
        return None
    try:
        context: dict[str, Any] | None = json.loads(text) if text else _beside(file)
        if context and context["format"] > 1:
            raise EdgeflError(f"model.weights: {file} comes from a later edgefl. Upgrade edgefl.")
    except (ValueError, LookupError, TypeError) as error:
        raise EdgeflError(f"model.weights: the record of what {file} was trained on is damaged ({error}).") from error
    return context


def _beside(file: Path) -> dict[str, Any] | None:
    """Weights of format 1 carry nothing, but their run's fleet.json lies beside them."""
    folder = file.parent.parent if file.parent.name == "models" else file.parent
    if not (folder / "fleet.json").exists():
        return None
    fleet = json.loads((folder / "fleet.json").read_bytes())
    columns = [] if fleet["channels"][0] == "channel 0" else fleet["channels"]
    context = {"format": 1, "objective": "classification", "scaling by device": False, "outputs": fleet["classes"]}
    job = json.loads((folder / "job.json").read_bytes())["job"] if (folder / "job.json").exists() else None
    scaled = job is None or job["data"]["normalize"]
    scales = {"mean": fleet["mean"], "deviation": fleet["deviation"]} if scaled else {}
    return context | scales | {"columns": columns, "channels": len(fleet["mean"])}
