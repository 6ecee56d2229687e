"""The publishers' own file formats: IDX (the MNIST family) and CIFAR's binary version."""

import gzip
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.samples import Samples

_IDX_BYTES = b"\0\0\x08"  # how an IDX file of unsigned bytes starts
_CIFAR_SHAPE = (3, 32, 32)


@dataclass(frozen=True)
class Idx:
    files: tuple[str, ...] = (
        "train-images-idx3-ubyte",
        "train-labels-idx1-ubyte",
        "t10k-images-idx3-ubyte",
        "t10k-labels-idx1-ubyte",
    )
    classes: tuple[str, ...] = ()  # the files name none; without these, a class is called by its number

    def read(self, paths: Sequence[Path]) -> tuple[Samples, Samples]:
        train_x, train_y, test_x, test_y = map(_read_idx, paths, (3, 1, 3, 1))
        classes = self.classes
        if not classes:
            numbers = np.union1d(train_y, test_y)
            classes = tuple(map(str, numbers))
            train_y, test_y = np.searchsorted(numbers, train_y), np.searchsorted(numbers, test_y)
        return (
            _samples(train_x[:, None], train_y, classes, paths[1]),
            _samples(test_x[:, None], test_y, classes, paths[3]),
        )


@dataclass(frozen=True)
class Cifar:
    files: tuple[str, ...]  # the training batches, the test batch, the class names
    label_bytes: int  # CIFAR-100 has a coarse label before the fine one

    def read(self, paths: Sequence[Path]) -> tuple[Samples, Samples]:
        *train, test, names = paths
        classes = tuple(_read_bytes(names).decode(errors="replace").split())
        return self._read_batches(train, classes), self._read_batches([test], classes)

    def _read_batches(self, paths: Sequence[Path], classes: tuple[str, ...]) -> Samples:
        records = [self._read_records(path) for path in paths]
        images = np.concatenate([batch[:, self.label_bytes :] for batch in records]).reshape(-1, *_CIFAR_SHAPE)
        labels = np.concatenate([batch[:, self.label_bytes - 1] for batch in records])
        return _samples(images, labels, classes, paths[0].parent)

    def _read_records(self, path: Path) -> NDArray[np.uint8]:
        data, size = _read_bytes(path), self.label_bytes + math.prod(_CIFAR_SHAPE)
        if not data or len(data) % size:
            raise _damaged(path, f"its length is no multiple of a record's {size:,} bytes")
        return np.frombuffer(data, np.uint8).reshape(-1, size)


Layout = Idx | Cifar

CIFAR_10 = Cifar((*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin", "batches.meta.txt"), label_bytes=1)
CIFAR_100 = Cifar(("train.bin", "test.bin", "fine_label_names.txt"), label_bytes=2)


def find_files(layout: Layout, folder: Path) -> list[Path]:
    """Those of the layout's files that lie in the folder, plain or gzipped."""
    found = (next(filter(Path.is_file, [folder / name, folder / f"{name}.gz"]), None) for name in layout.files)
    return [path for path in found if path]


def read_official(folder: Path) -> tuple[Samples, Samples] | None:
    """The training and test parts in a folder of official files, or None for any other folder."""
    layouts: tuple[Layout, ...] = (Idx(), CIFAR_10, CIFAR_100)
    for layout in layouts:
        paths = find_files(layout, folder)
        if len(paths) == len(layout.files):
            return layout.read(paths)
        if paths:
            present = {path.name.removesuffix(".gz") for path in paths}
            missing = ", ".join(name for name in layout.files if name not in present)
            raise EdgeflError(f"{folder} holds {paths[0].name}, but not the rest of that data set. Add {missing}.")
    return None


def _read_bytes(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise _damaged(path, str(error)) from error


def _read_idx(path: Path, dimensions: int) -> NDArray[np.integer]:
    data, header = _read_bytes(path), struct.Struct(f">4x{dimensions}I")
    if len(data) < header.size or not data.startswith(_IDX_BYTES + bytes([dimensions])):
        raise _damaged(path, f"it is not a {dimensions}-dimensional IDX file of bytes")
    shape = header.unpack_from(data)
    if len(data) - header.size != math.prod(shape):
        raise _damaged(path, f"it promises {math.prod(shape):,} values and holds {len(data) - header.size:,}")
    return np.frombuffer(data, np.uint8, offset=header.size).reshape(shape)


def _samples(images: NDArray[np.integer], labels: NDArray[np.integer], classes: tuple[str, ...], path: Path) -> Samples:
    if len(images) != len(labels):
        raise _damaged(path, f"it has {len(labels):,} labels for {len(images):,} images")
    if np.any(labels >= len(classes)):
        raise _damaged(path, f"it has the label {labels.max()}, but there are {len(classes)} classes")
    return Samples(values=images, rows=np.arange(len(labels)), labels=labels.astype(np.intp), classes=classes)


def _damaged(path: Path, reason: str) -> EdgeflError:
    return EdgeflError(f"Cannot read {path}: {reason}. Replace it with a fresh copy.")
