"""Data sets known by name: found on this machine, or else downloaded once. Credits: docs/reference/splits.md."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgefl.simulation.datasets.official import CIFAR_10, CIFAR_100, Idx, Layout, find_files
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import Samples, from_arrays
from edgefl_device.support.places import cache_folder


@dataclass(frozen=True, kw_only=True)
class Published:
    layout: Layout
    site: str
    downloads: Mapping[str, str]  # file name -> checksum
    unpacks_to: str = ""  # for an archive, the folder inside it
    system_folder: Path | None = None


_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)

PUBLISHED = {
    "mnist": Published(
        layout=Idx(),
        site="https://ossci-datasets.s3.amazonaws.com/mnist/",
        downloads={
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Published(
        layout=Idx(classes=_FASHION_CLASSES),
        site="https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        downloads={
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
        system_folder=Path("/usr/share/datasets/fashion-mnist"),  # Debian's dataset-fashion-mnist
    ),
    "cifar10": Published(
        layout=CIFAR_10,
        site="https://www.cs.toronto.edu/~kriz/",
        downloads={"cifar-10-binary.tar.gz": "md5:c32a1d4ab5d03f1284b67883e8d87530"},
        unpacks_to="cifar-10-batches-bin",
    ),
    "cifar100": Published(
        layout=CIFAR_100,
        site="https://www.cs.toronto.edu/~kriz/",
        downloads={"cifar-100-binary.tar.gz": "md5:03b5dce01913d631647c71ecec9e9cb8"},
        unpacks_to="cifar-100-binary",
    ),
}

NAMES = ("digits", *PUBLISHED)


def load_named(name: str) -> tuple[Samples, Samples]:
    """The training and test parts."""
    if name == "digits":
        return _load_digits()

    published = PUBLISHED[name]
    cache = cache_folder() / "data" / name
    own = Path(os.environ["EDGEFL_DATA"]).expanduser() / name if os.environ.get("EDGEFL_DATA") else None
    for folder in filter(None, [own, published.system_folder, cache]):
        for place in (folder, folder / published.unpacks_to):
            paths = find_files(published.layout, place)
            if len(paths) == len(published.layout.files):
                return published.layout.read(paths)
    _download(name, cache)
    return published.layout.read(find_files(published.layout, cache / published.unpacks_to))


def _download(name: str, folder: Path) -> None:
    import pooch

    published = PUBLISHED[name]
    unpack = pooch.Untar(extract_dir=".") if published.unpacks_to else None
    for file, checksum in published.downloads.items():
        try:  # pooch says what it fetches, and takes a file that is already there if its checksum is right
            pooch.retrieve(published.site + file, checksum, fname=file, path=folder, processor=unpack)
        except (OSError, ValueError) as error:
            log.debug("Downloading %s failed", file, exc_info=True)
            reason = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
            raise EdgeflError(
                f"{name} is not on this machine, and downloading {file} failed ({reason}). "
                f"Fetch {', '.join(published.downloads)} from {published.site} into {folder}, "
                "or set data.source to a folder of the data set's files."
            ) from error


def _load_digits() -> tuple[Samples, Samples]:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    digits = from_arrays(images.astype(np.uint8), labels)
    # Every fifth sample of each class, so that no library's random numbers decide what is tested.
    test = np.sort(np.concatenate([np.flatnonzero(labels == digit)[4::5] for digit in range(10)]))
    return digits.subset(np.delete(digits.rows, test)), digits.subset(test)
