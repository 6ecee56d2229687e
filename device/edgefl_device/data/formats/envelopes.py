"""The wrappers that some products put around their readings."""

from typing import Any

from edgefl_device.data.formats.base import TIME, Decoded, MalformedError, Readings, unix_time
from edgefl_device.data.formats.flat import flat
from edgefl_device.data.formats.line_protocol import point_readings


def telegraf(message: dict[str, Any]) -> list[Decoded] | None:
    """Its JSON is a point of the line protocol, or several under "metrics"."""
    points = message["metrics"] if message.keys() == {"metrics"} else [message]
    if not isinstance(points, list) or not points or not all(map(_is_point, points)):
        return None
    return [
        point_readings(point["name"], flat(point["tags"]), flat(point["fields"]), _time(point["timestamp"]))
        for point in points
    ]


def things_network(message: dict[str, Any]) -> list[Decoded] | None:
    """An uplink as its payload formatter decoded it. The Storage Integration wraps it in "result"."""
    event = message["result"] if message.keys() == {"result"} else message
    if not isinstance(event, dict) or not isinstance(ids := event.get("end_device_ids"), dict):
        return None
    if not isinstance(uplink := event.get("uplink_message"), dict):
        return []  # a join, or a downlink's progress
    if not isinstance(decoded := uplink.get("decoded_payload"), dict):
        raise MalformedError("its uplink has no decoded_payload. Give the application a payload formatter")
    about = flat({TIME: event.get("received_at", "")})
    return [Readings(flat(decoded), about, flat({"device_id": ids.get("device_id", "")}))]


def _is_point(point: Any) -> bool:
    types = {"fields": dict, "tags": dict, "name": str, "timestamp": str}
    return isinstance(point, dict) and all(isinstance(point.get(key), kind) for key, kind in types.items())


def _time(cell: str) -> str:
    return unix_time(float(cell)) if cell.isdecimal() else cell


# Each is tried on a message that has one of its keys, unless the job names a column that begins as one of its own.
ENVELOPES = {
    "Telegraf JSON": (telegraf, {"fields", "metrics"}, ("fields.", "tags.")),
    "The Things Network": (things_network, {"end_device_ids", "result"}, ("uplink_message.", "result.")),
}
