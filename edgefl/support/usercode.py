"""Loads what a job names as `file.py:name`."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from edgefl_broker.errors import EdgeflError


def load_object(reference: str) -> Any:
    """Run the file, with its folder on the import path, and return the object of that name."""
    file, _, name = reference.rpartition(":")
    path = Path(file)
    module_name = f"edgefl_user_{hashlib.sha256(file.encode()).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(module_name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise EdgeflError(f'{reference}: there is no such Python file. Write "file.py:name", relative to the job file.')
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise EdgeflError(f"{path} failed while it was imported: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise EdgeflError(f'{path} defines no "{name}". Define it, or change the name in the job file.')
    return getattr(module, name)
