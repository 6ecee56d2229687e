"""The way in: tells files and folders of each format apart."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.combine import combine
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.names import listed, natural_order
from edgefl_device.data.npz import has_test_arrays, read_npz
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings

log = logging.getLogger("edgefl")

Part = Literal["train", "test"]

_DATA = {".csv", ".tsv", ".npz"}
_IMAGES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
_UNREADABLE = {".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".npy", ".pt", ".pkl", ".h5", ".gz", ".zip"}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "lost+found"}
_FORMATS = "edgefl reads .npz, CSV and TSV files, a folder of them, or a folder of images with a subfolder per class."


def read_samples(path: Path | str, settings: ReaderSettings, *, part: Part = "train", labelled: bool = True) -> Samples:
    """Read a file or folder. Unless `labelled`, labels are taken where there are any, and are −1 elsewhere."""
    with _explained(path):
        source = _chosen_part(Path(path), part)
        read = _read_folder if source.is_dir() else _read_file
        return _shaped(read(source, settings, part, labelled), settings.shape, source)


def has_test_part(path: Path | str) -> bool:
    """Whether an .npz has `x_test`, or a folder has both `train` and `test`."""
    path = Path(path)
    with _explained(path):
        if path.is_dir():
            return bool(_train_and_test(path))
        return path.suffix.lower() == ".npz" and has_test_arrays(path)


def read_parts(path: Path | str, settings: ReaderSettings) -> Samples:
    """A folder's training samples, with each file or subfolder as a group."""
    with _explained(path):
        folder = _chosen_part(Path(path), "train")
        if not folder.is_dir():
            raise EdgeflError(f'{folder} is one file, but split.kind = "files" needs a folder with one per device.')
        entries = _entries(folder)
        sources = [entry for entry in entries if entry.is_dir() or entry.suffix.lower() in _DATA]
        _report_strays(folder, entries, sources)
        settings.check_size(folder, sum(f.stat().st_size for f in _files(folder) if f.suffix.lower() in _DATA))
        parts = _read_each(folder, sources, lambda source: read_samples(source, settings), settings)
    names = [source.name if source.is_dir() else source.stem for source in parts]
    if len(set(names)) < len(names):
        names = [source.name for source in parts]
    groups = np.repeat(np.arange(len(parts)), [len(part) for part in parts.values()])
    return replace(combine(parts), groups=groups, group_names=tuple(names))


@contextmanager
def _explained(path: Path | str) -> Iterator[None]:
    try:
        Path(path).stat()
        yield
    except FileNotFoundError as error:
        raise EdgeflError(f"{error.filename} does not exist.") from error
    except OSError as error:
        raise EdgeflError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error


def _read_file(path: Path, settings: ReaderSettings, part: Part, labelled: bool) -> Samples:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path, settings, part=part, labelled=labelled)
    if suffix in _IMAGES and not labelled:
        return _read_images(path.parent, [path], settings)
    if suffix in _IMAGES or suffix in _UNREADABLE:
        raise EdgeflError(f"{path} is a {suffix} file. {_FORMATS}")
    from edgefl_device.data.tables import read_table  # a device imports only what its own format needs

    return read_table(path, settings, labelled=labelled)


def _read_images(folder: Path, files: list[Path], settings: ReaderSettings) -> Samples:
    from edgefl_device.data.images import read_images

    return read_images(folder, files, settings)


def _read_folder(folder: Path, settings: ReaderSettings, part: Part, labelled: bool) -> Samples:
    files = list(_files(folder))
    data = [file for file in files if file.suffix.lower() in _DATA]
    images = [file for file in files if file.suffix.lower() in _IMAGES and not (labelled and file.parent == folder)]
    if len(images) > len(data):
        _report_strays(folder, files, images)
        return _read_images(folder, images, settings)
    if not data:
        raise NoSamplesError(f"{folder} holds no {'labelled ' if labelled else ''}data. {_FORMATS}")
    _report_strays(folder, files, data)
    if len(data) > 1 and (test := [file for file in data if file.stem.casefold() == "test"]):
        log.warning("%s is read with the rest of its folder. If it is a test set, move it out.", test[0])
    settings.check_size(folder, sum(file.stat().st_size for file in data))
    return combine(_read_each(folder, data, lambda file: _read_file(file, settings, part, labelled), settings))


def _read_each(
    folder: Path, sources: list[Path], read: Callable[[Path], Samples], settings: ReaderSettings
) -> dict[Path, Samples]:
    parts: dict[Path, Samples] = {}
    empty: list[NoSamplesError] = []
    size = 0
    for source in sources:
        try:
            parts[source] = read(source)
        except NoSamplesError as error:
            empty.append(error)
        else:
            settings.check_size(folder, size := size + parts[source].values.nbytes)  # files may be compressed
    if not parts:
        raise empty[0] if empty else NoSamplesError(f"{folder} holds no data. {_FORMATS}")
    for reason in empty:
        log.warning("Left out: %s", reason)
    return parts


def _shaped(samples: Samples, shape: tuple[int, ...], path: Path) -> Samples:
    """The samples in `shape`, where that takes no guess about which axis is which."""
    if not shape or samples.shape == shape:
        return samples
    have, want = ([size for size in sizes if size > 1] for sizes in (samples.shape, shape))
    same_order = have == want or (math.prod(have) == math.prod(want) and 1 in (len(have), len(want)))
    if same_order and not samples.window and not samples.columns:
        return replace(samples, values=samples.values.reshape(-1, *shape))
    columns = f" Its feature columns are {listed(samples.columns)}." if samples.columns else ""
    raise EdgeflError(
        f"{path} has samples of the shape {list(samples.shape)}, but the model takes {list(shape)} "
        f"(data.shape).{columns}"
    )


def _entries(folder: Path) -> list[Path]:
    """What a person would see in the folder, in order."""
    visible = [
        e for e in folder.iterdir() if not e.name.startswith((".", "~$")) and e.name.lower() not in _SYSTEM_FILES
    ]
    return sorted(visible, key=lambda entry: natural_order(entry.name))


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    above = (*above, folder.resolve())
    for entry in _entries(folder):
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in above:  # a link back up would never end
            yield from _files(entry, above)


def _train_and_test(folder: Path) -> dict[str, Path]:
    usable = [entry for entry in _entries(folder) if entry.is_dir() or entry.suffix.lower() in _DATA]
    parts = {entry.stem.casefold(): entry for entry in usable if entry.stem.casefold() in ("train", "test")}
    return parts if len(parts) == 2 else {}


def _chosen_part(path: Path, part: Part) -> Path:
    if not path.is_dir() or not (parts := _train_and_test(path)):
        return path
    _report_strays(path, _entries(path), parts.values())
    return parts[part]


def _report_strays(folder: Path, found: Iterable[Path], used: Iterable[Path]) -> None:
    if strays := sorted(set(found) - set(used)):
        log.warning("%s: not read: %s.", folder, listed([str(path.relative_to(folder)) for path in strays], limit=5))
