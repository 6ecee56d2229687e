"""What a job's keys may reach on a device: its data and the files beside it, but never its login or its state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgefl_broker.errors import EdgeflError

_LOGIN_VARIABLES = ("_PASSWORD_FILE", "_KEY", "_CERTIFICATE", "_CA")
_devices: list[list[Path]] = []  # what each device in this process keeps to itself


@contextmanager
def keeping_out(data: object, *private: str | os.PathLike[str] | None) -> Iterator[None]:
    """While a device runs on `data`, no reader in this process opens those files and folders, or a login."""
    named = (value for key, value in os.environ.items() if key.startswith("EDGEFL_") and key.endswith(_LOGIN_VARIABLES))
    paths = [Path(path).resolve() for path in (*private, *named) if path]
    if isinstance(data, str | os.PathLike) and Path(data).resolve() in paths:
        raise EdgeflError(f"{data} is both the data and this device's state or login. Give each a folder of its own.")
    _devices.append(paths)
    try:
        yield
    finally:
        _devices.remove(paths)


def is_private(path: Path, data: Path) -> bool:
    """Whether a file is part of a login or a state. Data that was put inside such a folder is still data."""
    path, data = path.resolve(), data.resolve()
    folders = [folder for paths in _devices for folder in paths if path.is_relative_to(folder)]
    folders += [path.parent] * (path.parent / "credentials.json").exists()
    return any(data == folder or not (path.is_relative_to(data) and data.is_relative_to(folder)) for folder in folders)


def leads_out(path: Path, folder: Path) -> bool:
    """Whether a link takes a device out of that folder."""
    return bool(_devices) and not path.resolve().is_relative_to(folder.resolve())


def in_or_beside(name: str, data: Path) -> Iterator[Path]:
    """Where the file may be that a job names, relative to the data: anywhere inside a folder, or right beside it."""
    parts = Path(name).parts
    if Path(name).anchor or any(part.startswith(".") or "\0" in part for part in parts):
        return
    folders = [data] * data.is_dir() + [data.parent if data.name not in ("", "..") else data / ".."] * (len(parts) == 1)
    for folder in folders:
        if not leads_out(folder / name, folder) and not is_private(folder / name, data):
            yield folder / name
