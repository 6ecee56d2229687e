"""Sparkplug B: protobuf metrics on `spBv1.0/GROUP/VERB/NODE/DEVICE`, named and typed by the last birth."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from edgefl_device.data.formats.arrays_in_messages import batch_of
from edgefl_device.data.formats.base import (
    NO_SENSOR,
    TIME,
    Decoded,
    Format,
    MalformedError,
    Offline,
    Readings,
    job_names,
    unix_time,
)
from edgefl_device.data.formats.levels import sparkplug_parts
from edgefl_device.data.names import name_key
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message
from edgefl_device.support.protobuf import message_classes

# The fields of the specification's schema that are read, by number. Protobuf skips the others.
_SCHEMA = {
    "Payload": {1: "uint64 timestamp", 2: "Metric[] metrics", 4: "string uuid"},
    "Metric": {
        1: "string name",
        2: "uint64 alias",
        3: "uint64 timestamp",
        4: "uint32 datatype",
        7: "bool is_null",
        9: "Properties properties",
        10: "uint32 int_value",
        11: "uint64 long_value",
        12: "float float_value",
        13: "double double_value",
        14: "bool boolean_value",
        15: "string string_value",
        16: "bytes bytes_value",
        18: "Template template_value",
    },
    "Template": {2: "Metric[] metrics", 5: "bool is_definition"},
    "Properties": {1: "string[] keys", 2: "Property[] values"},
    "Property": {3: "uint32 int_value"},
}
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # Int8 to Int64, which travel as unsigned
_NO_READINGS = {13, 15, 16, 17, 18}  # DateTime, UUID, DataSet, Bytes and File
_ARRAYS = dict(enumerate(("i1", "<i2", "<i4", "<i8", "u1", "<u2", "<u4", "<u8", "<f4", "<f8"), 22))
_HOUSEKEEPING = ("bdSeq", "Node Control/", "Device Control/", "Properties/")
_GOOD = 192
_UNBORN = "its Sparkplug birth has not come. Restart the edge node, or send it Node Control/Rebirth"


class _Birth:
    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.types: dict[str, int] = {}
        self.session: int | None = None


class Sparkplug(Format):
    """An array is read as a batch of rows if the job names it."""

    name = "Sparkplug B"
    by_exception = True

    def __init__(self, settings: ReaderSettings) -> None:
        self._births: dict[str, _Birth] = {}
        self._named = job_names(settings)

    def decode(self, message: Message) -> list[Decoded] | None:
        verb, sender = sparkplug_parts(message.origin)
        if verb in ("STATE", "NCMD", "DCMD"):
            return []
        if not verb or message.data.startswith(b"{"):
            return None
        payload = _parsed(message.data)
        if payload.uuid == "SPBV1.0_COMPRESSED":
            raise MalformedError("it is compressed. Turn compression off on the edge node")
        session = next((m.long_value or m.int_value for m in payload.metrics if m.name == "bdSeq"), None)
        if verb.endswith("DEATH"):
            born = self._births.get(sender, _Birth()).session
            return [Offline(sender)] * (None in (born, session) or born == session)  # else an earlier session's will
        if is_birth := verb.endswith("BIRTH"):
            self._births = {key: old for key, old in self._births.items() if not f"{key}/".startswith(f"{sender}/")}
            self._births[sender] = _Birth()
            self._births[sender].session = session
        return self._records(payload, self._births.get(sender, _Birth()), is_birth)

    def _records(self, payload: Any, birth: _Birth, is_birth: bool) -> list[Decoded]:
        readings: dict[int, Readings] = {}
        arrays: dict[str, list[str]] = {}
        for name, metric in _leaves(payload.metrics, "", birth, is_birth):
            kind = metric.datatype or birth.types.get(name, 0)
            if name.startswith(_HOUSEKEEPING) or kind in _NO_READINGS:
                continue
            if kind in _ARRAYS and name_key(name) in self._named:
                size = len(metric.bytes_value) // np.dtype(_ARRAYS[kind]).itemsize
                arrays[name] = list(map(repr, np.frombuffer(metric.bytes_value, _ARRAYS[kind], size).tolist()))
            elif (cell := _cell(metric, kind)) is not None:
                # A birth's metric may bear the time at which it last changed, days before.
                time = (payload.timestamp if is_birth else metric.timestamp) or payload.timestamp or metric.timestamp
                readings.setdefault(time, Readings({}, _about(time)))[name] = cell
        if any(arrays.values()):
            return [batch_of(arrays, _about(payload.timestamp))]
        return [readings[time] for time in sorted(readings)]


def birth_without_values(data: bytes) -> bytes:
    """What later messages need of it."""

    def strip(metrics: Iterable[Any]) -> None:
        for metric in metrics:
            strip(metric.template_value.metrics)
            for field, _ in metric.ListFields():
                if field.name not in ("name", "alias", "datatype", "template_value") and metric.name != "bdSeq":
                    metric.ClearField(field.name)

    strip((payload := _parsed(data)).metrics)
    payload.DiscardUnknownFields()
    return bytes(payload.SerializeToString())


def _about(time: int) -> dict[str, str]:
    return {TIME: unix_time(time / 1000)} if time else {}


def _leaves(metrics: Iterable[Any], prefix: str, birth: _Birth, is_birth: bool) -> Iterator[tuple[str, Any]]:
    """A template's members are named `template/member`."""
    for metric in metrics:
        if not isinstance(metric.name, str) or len(prefix) + len(metric.name) > 1000:
            raise MalformedError("a Sparkplug name is no text of up to 1,000 characters")
        aliased = metric.HasField("alias")
        if not (name := prefix + metric.name if metric.name else aliased and birth.names.get(metric.alias)):
            raise MalformedError(_UNBORN)
        if is_birth:
            birth.types[name] = metric.datatype
            birth.names |= {metric.alias: name} if aliased else {}
        if not metric.HasField("template_value"):
            yield name, metric
        elif not metric.template_value.is_definition:
            yield from _leaves(metric.template_value.metrics, f"{name}/", birth, is_birth)


def _cell(metric: Any, kind: int) -> str | None:
    quality = dict(zip(metric.properties.keys, metric.properties.values, strict=False)).get("Quality")
    if metric.is_null or (quality is not None and quality.int_value != _GOOD):
        return NO_SENSOR
    for field, value in metric.ListFields():
        if field.name in ("int_value", "long_value"):
            if bits := _SIGNED_BITS.get(kind):
                value = (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
            elif not kind and value >= 2 ** (31 if field.name == "int_value" else 63):
                raise MalformedError(_UNBORN)  # which alone says whether it is negative
            return str(value)
        if field.name in ("float_value", "double_value", "boolean_value", "string_value"):
            return str(value)
        if field.name == "bytes_value" and value:
            return "an array"
    return None


def _parsed(data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _payload_class().FromString(data)
    except (DecodeError, UnicodeError):
        raise MalformedError("it is no Sparkplug B payload") from None


@cache
def _payload_class() -> Any:
    return message_classes(_SCHEMA)["Payload"]
