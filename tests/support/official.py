"""Tiny data sets in the publishers' file formats."""

import gzip

import numpy as np

IDX_IMAGES = np.arange(6 * 4 * 5, dtype=np.uint8).reshape(6, 4, 5)
IDX_LABELS = np.array([3, 1, 0, 2, 1, 3], np.uint8)
CIFAR_IMAGES = np.random.default_rng(0).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_idx(folder, *, zipped=True):
    """Four training images and two to test on."""
    folder.mkdir(parents=True, exist_ok=True)
    for part, own in (("train", slice(4)), ("t10k", slice(4, 6))):
        for name, array in ((f"{part}-images-idx3-ubyte", IDX_IMAGES), (f"{part}-labels-idx1-ubyte", IDX_LABELS)):
            data = idx_bytes(array[own])
            (folder / (name + ".gz" * zipped)).write_bytes(gzip.compress(data) if zipped else data)
    return folder


def write_cifar10(folder):
    """One image to a batch; image n has the label n mod 2."""
    folder.mkdir(parents=True)
    for n, name in enumerate([*(f"data_batch_{batch}.bin" for batch in range(1, 6)), "test_batch.bin"]):
        (folder / name).write_bytes(bytes([n % 2]) + CIFAR_IMAGES[n].tobytes())
    (folder / "batches.meta.txt").write_text("airplane\nautomobile\n\n")
    return folder
