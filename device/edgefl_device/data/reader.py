"""The way in: tells the formats apart."""

from pathlib import Path
from typing import Literal

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.npz import has_test_arrays, read_npz
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings


def read_samples(
    path: Path | str, settings: ReaderSettings, *, part: Literal["train", "test"] = "train", labelled: bool = True
) -> Samples:
    """Read a file or folder. Unless `labelled`, labels are taken where there are any and −1 elsewhere."""
    path = Path(path)
    if not path.exists():
        raise EdgeflError(f"{path} does not exist.")
    return read_npz(path, settings, part=part, labelled=labelled)


def has_test_part(path: Path | str) -> bool:
    path = Path(path)
    return path.suffix.lower() == ".npz" and path.is_file() and has_test_arrays(path)


def read_parts(path: Path | str, settings: ReaderSettings) -> Samples:
    raise EdgeflError(f"{path}: only .npz files can be read.")
