"""A model sent as its difference from one that the device holds."""

from edgefl_device.codecs import Codec, codec_with
from edgefl_device.support.payloads import Floats, to_array, to_bytes


def model_difference(base: Floats, weights: Floats, buffers: Floats, codec: Codec) -> bytes:
    """A MODEL_DIFFERENCE blob. Buffers are never quantized."""
    head = to_bytes([codec.id, len(weights)], "<u4")
    return head + codec.encode(weights - base[: len(weights)])[0] + to_bytes(buffers)


def apply_difference(base: bytes, difference: bytes) -> bytes:
    """The MODEL blob that results. Both sides compute it this way, so they agree bit for bit."""
    number, count = to_array(difference[:8], (2,), "<u4").tolist()
    codec, end = codec_with(number), len(difference) - (len(base) - 4 * count)
    weights = to_array(base[: 4 * count], (count,))
    return to_bytes(weights + codec.read(memoryview(difference)[8:end], count)) + difference[end:]
