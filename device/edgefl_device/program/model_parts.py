"""A model file without its frozen layers, which a device holds already as the CONSTANTS blob."""

import struct

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.limits import MAX_BLOB
from edgefl_broker.protocol.wire import Cursor, digest_of
from edgefl_device.program import Program
from edgefl_device.program.onnx_bytes import initializer_spans

_HEAD, _GAP = "16sI", "III"  # the whole file's digest and the number of gaps; bytes before a gap, and what fills it


def without_constants(file: bytes, program: Program, constants: bytes, model: bytes = b"") -> bytes:
    """A MODEL_FILE_PARTS blob. With the MODEL blob it lacks that too, and a digest, and so is the same each round."""
    spans, gaps, held, first = initializer_spans(file), [], constants + model, 0
    for prefix, slots in (("constant", program.constants), ("weight", program.weights), ("buffer", program.buffers)):
        for index, slot in enumerate(slots):
            span, start = spans.get(f"{prefix}{index}"), first + 4 * slot.offset
            if span and file[span] == held[start : start + 4 * slot.size]:
                gaps.append((span.start, start, 4 * slot.size))
        first += 4 * sum(slot.size for slot in slots)
    parts, done = [struct.pack("<" + _HEAD, b"" if model else digest_of(file), len(gaps))], 0
    for at, start, length in sorted(gaps):
        parts += [struct.pack("<" + _GAP, at - done, start, length), file[done:at]]
        done = at + length
    return b"".join([*parts, file[done:]])


def assemble(parts: bytes, constants: bytes) -> bytes:
    cursor, file = Cursor(parts), bytearray()
    digest, gaps = cursor.fields(_HEAD)
    for _ in range(gaps):
        before, start, length = cursor.fields(_GAP)
        file += cursor.take(before)
        file += memoryview(constants)[start : start + length]
        if len(file) > MAX_BLOB:
            raise ProtocolError(f"the model file would have over {MAX_BLOB:,} bytes")
    file += cursor.take(cursor.remaining)
    if any(digest) and digest_of(file) != digest:
        raise ProtocolError("the model file's parts do not add up to it")
    return bytes(file)
