"""SenML (RFC 8428): a pack of records, each resolved against the base fields that stand before it."""

import math
import re
from operator import itemgetter
from typing import Any

from edgefl_device.data.formats.base import TIME, MalformedError, Readings, unix_time
from edgefl_device.data.formats.flat import cell_of
from edgefl_device.data.names import quoted

# Section 6: in CBOR the labels are integers.
CBOR_LABELS = dict(
    enumerate(("bs", "bv", "bu", "bt", "bn", "bver", "n", "u", "v", "vs", "vb", "s", "t", "ut", "vd"), -6)
)
_LABELS = frozenset(CBOR_LABELS.values())
_BASES = frozenset(label for label in _LABELS if label.startswith("b"))
_VERSIONS = range(1, 11), (26,)  # 26 only adds the secondary units of RFC 8798
_ABSOLUTE = 2**28  # a smaller time counts from an unstated "now"
_LWM2M_PATH = re.compile(r"[\d/]+")


def is_senml(record: Any) -> bool:
    """Of a pack's first record."""
    if not isinstance(record, dict):
        return False
    if "bn" in record or (record.keys() <= _LABELS and not _BASES.isdisjoint(record)):
        return True
    named = isinstance(record.get("n"), str) and not record["n"].isdecimal()
    return named and record.keys() <= _LABELS and not {"v", "vb", "vs", "s"}.isdisjoint(record)


def senml_readings(pack: list[Any]) -> list[Readings]:
    """In order of time. A pack that breaks a rule is refused whole, as section 4.4 asks."""
    try:
        resolved = sorted(_resolved(pack), key=itemgetter(0))
    except MalformedError:
        raise
    except (AttributeError, TypeError, ValueError):
        raise MalformedError("a SenML field has the wrong type") from None
    units: dict[tuple[str, str], set[str]] = {}
    for _, device, name, unit, _ in resolved:
        units.setdefault((device, name), set()).add(unit)
    readings: list[Readings] = []
    current: dict[str, Readings] = {}  # for each device, at the time `now`
    now = None
    for time, device, name, unit, cell in resolved:
        if len(units[device, name]) > 1:  # one name, as for a humidity with its longitude and latitude
            name = unit or name
        if time != now:
            now, current = time, {}
        if device not in current or name in current[device]:
            about = {TIME: unix_time(time)} if time >= _ABSOLUTE else {}
            readings.append(Readings({}, about, {"bn": device} if device else {}))
            current[device] = readings[-1]
        current[device][name] = cell
    return readings


def _resolved(pack: list[Any]) -> list[tuple[float, str, str, str, str]]:
    """The time, device, name, unit and value of each record that has a value."""
    base: dict[str, str] = {}
    found = []
    for record in pack:
        if needed := [label for label in record if label.endswith("_")]:
            raise MalformedError(f"its SenML field {quoted(needed[0])} must be understood, and is unknown")
        base |= {label: record[label] for label in _BASES.intersection(record)}
        if "bver" in record and not any(int(record["bver"]) in known for known in _VERSIONS):
            raise MalformedError("it has a later version of SenML")
        if "v" in record or "s" in record:
            label = "v" if "v" in record else "s"
            cell = repr(float(record[label]) + float(base.get("b" + label, 0))) if record[label] else ""
        elif "vb" in record or "vs" in record:
            cell = cell_of(record.get("vb", record.get("vs")))
        else:
            continue
        unit = record.get("u", base.get("bu", ""))
        device, name = _split(base.get("bn", ""), record.get("n", ""), unit)
        time = float(base.get("bt", 0)) + float(record.get("t", 0))
        if not isinstance(unit, str) or math.isnan(time):
            raise TypeError
        found.append((time, device, name, unit, cell))
    return found


def _split(base: str, name: str, unit: str) -> tuple[str, str]:
    """A base name is mostly a device's address, which must not be in a column's name if devices are to agree."""
    if not (whole := base + name):
        raise MalformedError("a SenML record has no name")
    if len(whole) > 1000:
        raise MalformedError("a SenML name has over 1,000 characters")
    if _LWM2M_PATH.fullmatch(whole):
        return "", whole.strip("/")
    if name and base.endswith((":", "/", ".", "_", "-")):
        return base[:-1], name
    if whole.startswith("urn:dev:") and whole.rstrip(":").count(":") == 3 and not re.search("[/_]", whole):
        return whole.rstrip(":"), unit or "value"
    at = max(whole.rstrip(":/").rfind(mark) for mark in ":/")
    return whole[: max(at, 0)], whole[at + 1 :].rstrip(":/")
