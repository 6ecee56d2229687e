"""One board's id and samples, laid out as ports/sample_image.h reads them."""

import struct

import numpy as np

from edgefl.platforms.firmware.design import Design
from edgefl_broker.protocol.topics import checked_name
from edgefl_device.data import Samples
from edgefl_device.program import CLASSIFIER
from edgefl_device.support.payloads import Floats, to_bytes, to_floats

_OF_VALUES, _OF_READINGS = 1, 2  # formats
_LARGEST_COUNT = 32767


def sample_image(design: Design, device: str, samples: Samples) -> bytes:
    """Ridge gets windows as a 16-bit sensor would give them, whose range is just that of the samples."""
    checked_name(device, "a device's id")
    samples = design.schema.fitted(samples, f"The data of {device}")
    x, pixels = samples.batch(slice(None)), samples.values.dtype == np.uint8
    raw = design.program.frozen and x.ndim == 3
    head = struct.pack(
        "<4sI68sIII", b"EFLS", [_OF_VALUES, _OF_READINGS][raw], device.encode(), pixels, len(x), x[0].size
    )
    values, scales = _readings(x) if raw else (to_bytes(x), b"")
    if design.program.loss == CLASSIFIER:
        return head + to_bytes(samples.labels, "<u4") + values + scales
    return head + bytes(4 * len(x)) + values + to_bytes(samples.targets(slice(None))) + scales


def _readings(x: Floats) -> tuple[bytes, bytes]:
    """The counts; and each channel's gain, then each one's offset."""
    low, high = x.min(axis=(0, 2)).astype(np.float64), x.max(axis=(0, 2))
    offsets, gains = to_floats((low + high) / 2), to_floats(np.where(high > low, (high - low) / 2 / _LARGEST_COUNT, 1))
    counts = np.rint((x - offsets[:, None]) / gains[:, None]).clip(-_LARGEST_COUNT, _LARGEST_COUNT).reshape(len(x), -1)
    return to_bytes(np.pad(counts, [(0, 0), (0, counts.shape[1] % 2)]), "<i2"), to_bytes(gains) + to_bytes(offsets)
