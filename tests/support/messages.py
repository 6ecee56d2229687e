"""Messages as devices send them, and the reader's three ways to take them."""

import json
import struct
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, settings

from edgefl_device.data import ReaderSettings, read_samples
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.data.live.topic_watch import stored_feed
from edgefl_device.data.sources.base import Message
from edgefl_device.data.sources.store import MessageStore

START = 1_750_000_000
seeded = settings(
    derandomize=True, max_examples=50, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
few = settings(seeded, max_examples=15)
_names = count()


def keys(**given):
    return ReaderSettings(**{"objective": "anomaly", "min_samples": 1, **given})


def encoded(payload):
    if isinstance(payload, bytes):
        return payload
    return (payload if isinstance(payload, str) else json.dumps(payload)).encode()


def rows_of(samples):
    """Each sample's values, a row after another."""
    batch = samples.batch(slice(None)).astype(float)
    return np.round(batch.transpose(0, 2, 1) if batch.ndim == 3 else batch, 3).tolist()


def groups_of(samples):
    return [samples.group_names[group] for group in samples.groups]


def from_file(folder, lines, settings, name="log.txt"):
    (path := Path(folder, name)).write_bytes(b"".join(encoded(line) + b"\n" for line in lines))
    return read_samples(path, settings)


def from_growing_log(folder, data, settings, step, name="growing.txt"):
    (path := Path(folder, f"{next(_names)}-{name}")).touch()
    feed = file_feed(path)
    for start in range(0, len(data), step):
        with path.open("ab") as file:
            file.write(data[start : start + step])
        with suppress(NoSamplesError):
            feed.refresh(settings)
    return feed.refresh(settings)


def topic_feed(folder, messages, settings, pattern="plant/pump", step=10**9):
    """A message is a payload, or a topic and a payload, and perhaps its arrival. They are read `step` at a time."""
    store = MessageStore(Path(folder, f"store-{next(_names)}"))
    feed = stored_feed(pattern, store, None)
    whole = [(*one, 0.0)[:3] if isinstance(one, tuple) else (pattern, one, 0.0) for one in messages]
    for start in range(0, len(whole), step):
        store.append(Message(topic, 0, time, encoded(data)) for topic, data, time in whole[start : start + step])
        with suppress(NoSamplesError):
            feed.refresh(settings)
    store.close()
    return feed


def from_topic(folder, messages, settings, pattern="plant/pump", step=10**9):
    return topic_feed(folder, messages, settings, pattern, step).refresh(settings)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def field(number, value):
    """Protobuf's wire format, written out so that the reader's schema has something else to agree with."""
    if isinstance(value, np.float32):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, float):
        return _varint(number << 3 | 1) + struct.pack("<d", value)
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(data := encoded(value))) + data


_METRIC_FIELDS = {"name": 1, "alias": 2, "timestamp": 3, "datatype": 4, "is_null": 7, "properties": 9, "int": 10}
_METRIC_FIELDS |= {"long": 11, "float": 12, "double": 13, "boolean": 14, "string": 15, "bytes": 16, "template": 18}


def metric(**fields):
    return field(2, b"".join(field(_METRIC_FIELDS[name], value) for name, value in fields.items()))


def sparkplug(second, *metrics):
    return field(1, 1000 * (START + second)) + b"".join(metrics) + field(3, second % 256)
