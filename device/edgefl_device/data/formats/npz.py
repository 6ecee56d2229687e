"""NumPy archives. Pickled arrays are never loaded."""

import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import is_number
from edgefl_device.data.names import listed, name_key
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.steps.array_jobs import for_job
from edgefl_device.data.steps.arrays import encode, per_sample, texts
from edgefl_device.data.steps.cutting import Part
from edgefl_device.data.steps.file_names import fields_of
from edgefl_device.data.steps.validation import spans_of
from edgefl_device.data.targets import ANOMALY

# NumPy parses an array's header before zipfile has compared the checksum.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError, SyntaxError, TokenError)
# It does so with `ast`, which in Python 3.11.7, among others, can fail if two threads use it (CPython issue 106905).
ONE_HEADER_AT_A_TIME = threading.Lock()


def has_test_arrays(path: Path) -> bool:
    with _opened(path) as archive:
        return "x_test" in archive.files


def holds_signal(path: Path) -> bool:
    """Rather than samples, which are named x. Beside y and z, that is an axis."""
    try:
        with _opened(path) as archive:
            names = set(map(name_key, archive.files))
    except (EdgeflError, OSError):
        return False  # reading it names the fault
    return {"x", "y", "z"} <= names or (bool(names) and names.isdisjoint({"x", "x_train", "x_test"}))


def read_arrays(path: Path, settings: ReaderSettings) -> dict[str, NDArray[Any]]:
    with _opened(path) as archive:
        assert archive.zip is not None
        settings.check_size(path, sum(info.file_size for info in archive.zip.infolist()))
        return {key: _load(archive, key, path) for key in archive.files}


def read_npz(path: Path, settings: ReaderSettings, *, part: Part, labelled: bool) -> Samples:
    with _opened(path) as archive:
        suffix = f"_{part}" if f"x_{part}" in archive.files else ""
        group = settings.group if settings.group + suffix in archive.files else "group"
        keys = {"x": f"x{suffix}", "y": f"y{suffix}", "group": group + suffix, "log_row": f"log_row{suffix}"}
        keys |= {"classes": "classes", "columns": "columns", "late": f"late{suffix}", "anomaly": f"anomaly{suffix}"}
        keys = {role: key for role, key in keys.items() if key in archive.files}
        named = fields_of(path, settings, required=labelled and "y" not in keys)
        needs_y = labelled and settings.traits.has_classes and "label" not in named
        if "x" not in keys or (needs_y and "y" not in keys):
            wanted = f"x and y, or x_{part} and y_{part}" if needs_y else f"x or x_{part}"
            raise EdgeflError(f"{path} must hold the arrays {wanted}, but holds {listed(archive.files) or 'none'}.")
        assert archive.zip is not None
        members = [info for info in archive.zip.infolist() if info.filename.removesuffix(".npy") in keys.values()]
        settings.check_size(path, sum(info.file_size for info in members))
        arrays = {role: _load(archive, key, path) for role, key in keys.items()}
    for role, field in (("y", "label"), ("group", "group")):
        if field in named and role not in arrays and arrays["x"].ndim:
            as_number = role == "y" and settings.traits.has_answers and is_number(named[field])
            arrays[role] = np.full(
                len(arrays["x"]), float(named[field].replace(",", ".")) if as_number else named[field]
            )
    given = arrays["x"], arrays.get("y"), arrays.get("classes")
    place, details = f"{path}{f', {part} part' if suffix else ''}: ", partial(_detailed, arrays)
    samples = for_job(*given, settings, path, labelled=labelled, part=part, place=place, details=details)
    if "anomaly" in arrays and settings.traits.needs_threshold:
        flags = per_sample(arrays["anomaly"], f"{path}: anomaly", len(samples.values))
        samples = replace(samples, answers=flags.astype(np.float32)[:, None])
    return replace(samples, files=((0, str(path)),))


def write_npz(path: Path, samples: Samples) -> None:
    """Write the samples so that reading them gives the same ones, and the same validation part."""
    arrays: dict[str, Any] = {"x": samples.stored(slice(None)), "y": samples.labels, "classes": samples.classes}
    if samples.answers is not None:
        arrays["y"] = samples.target.of(samples, slice(None))  # not yet rounded
    if samples.answers is not None and samples.classes == ANOMALY:
        arrays["anomaly"] = arrays.pop("y")
        del arrays["classes"]
    if samples.late is not None:
        arrays["late"] = samples.late[samples.last_rows()]
    if samples.columns:
        arrays["columns"] = samples.columns
    if samples.groups is not None:
        arrays["group"] = np.array(samples.group_names)[samples.groups]
    if (spans := spans_of(samples)) and (samples.timed or samples.shape[1:] == spans[1:]):
        arrays["log_row"] = spans[0]
    with Path(path).open("wb") as file:
        np.savez(file, **arrays)


@contextmanager
def _opened(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            yield archive
    except _DAMAGE as error:
        raise EdgeflError(f"{path} is cut short, damaged or no .npz file. Write it again with numpy.savez.") from error


def _load(archive: NpzFile, key: str, path: Path) -> NDArray[Any]:
    try:
        with ONE_HEADER_AT_A_TIME:
            return np.asarray(archive[key])
    except (ValueError, TypeError, MemoryError) as error:
        raise EdgeflError(
            f"{path}: cannot load {key} ({error}). Save it as a plain array of numbers, or of text with astype(str)."
        ) from error


def _detailed(arrays: dict[str, NDArray[Any]], samples: Samples) -> Samples:
    if "late" in arrays:
        samples = replace(samples, late=per_sample(arrays["late"], "late", len(samples)).astype(bool))
    if "group" in arrays:
        groups, names = encode(per_sample(arrays["group"], "group", len(samples)), "group")
        samples = replace(samples, groups=groups, group_names=names)
    if "columns" in arrays:
        columns = texts(arrays["columns"])
        if not len(columns) == len(set(map(name_key, columns))) == samples.shape[0]:
            raise EdgeflError(f"columns must name each of the {samples.shape[0]} channels of x once.")
        samples = replace(samples, columns=tuple(columns))
    if "log_row" in arrays:
        starts = per_sample(arrays["log_row"], "log_row", len(samples))
        if starts.dtype.kind not in "iu":
            raise EdgeflError("log_row must hold whole numbers: the row of its log at which each sample starts.")
        samples = replace(samples, timed=True, starts=starts.astype(np.intp))
    return samples
