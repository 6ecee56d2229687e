"""One board's id and samples, laid out as ports/sample_image.h reads them."""

import struct

import numpy as np

from edgefl.platforms.firmware.design import Design
from edgefl_broker.protocol.topics import checked_name
from edgefl_device.data import Samples
from edgefl_device.program import CLASSIFIER
from edgefl_device.support.payloads import to_bytes

_FORMAT = 1


def sample_image(design: Design, device: str, samples: Samples) -> bytes:
    checked_name(device, "a device's id")
    samples = design.schema.fitted(samples, f"The data of {device}")
    x, pixels = samples.batch(slice(None)), samples.values.dtype == np.uint8
    head = struct.pack("<4sI68sIII", b"EFLS", _FORMAT, device.encode(), pixels, len(x), x[0].size)
    if design.program.loss == CLASSIFIER:
        return head + to_bytes(samples.labels, "<u4") + to_bytes(x)
    return head + bytes(4 * len(x)) + to_bytes(x) + to_bytes(samples.targets(slice(None)))
