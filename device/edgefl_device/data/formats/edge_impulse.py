"""Edge Impulse's data acquisition format, as JSON or CBOR."""

import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_device.data.faults import DamagedError
from edgefl_device.data.names import listed, tidy
from edgefl_device.data.settings import ReaderSettings

_BINARY = re.compile(r"ref-binary-([iu](?:8|16|32)|f32) *", re.IGNORECASE)


def read_acquisition(path: Path, settings: ReaderSettings) -> tuple[NDArray[Any], list[str], float]:
    """The readings, each sensor's name, and the readings a second."""
    settings.check_size(path, path.stat().st_size)
    try:
        payload = _from_cbor(path) if path.suffix.lower() == ".cbor" else json.loads(path.read_bytes())["payload"]
        names = [tidy(sensor["name"]) for sensor in payload["sensors"]]
        values = np.array(payload["values"], dtype=np.float64)
        interval = float(payload["interval_ms"])
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError) as error:
        raise DamagedError(
            f"{path} is not in Edge Impulse's format, with numbers in payload.values and payload.interval_ms, and "
            "names in payload.sensors"
        ) from error
    if not names or (values.size and values.shape[1:] not in ((len(names),), () if len(names) == 1 else None)):
        raise DamagedError(f"{path}: payload.values does not have a number for each of {listed(names)} in every row")
    return values.reshape(-1, len(names)), names, 1000 / interval if interval > 0 else 0.0


def _from_cbor(path: Path) -> Any:
    """A lone sensor's readings may follow the document as bare numbers."""
    import cbor2

    try:
        payload = cbor2.load(file := io.BytesIO(path.read_bytes()))["payload"]
    except cbor2.CBORError as error:
        raise ValueError from error
    if isinstance(first := next(iter(payload["values"]), None), str) and (binary := _BINARY.fullmatch(first)):
        kind = np.dtype(f"<{binary[1][0].lower()}{int(binary[1][1:]) // 8}")
        rest = file.read()
        payload["values"] = np.frombuffer(rest, kind, len(rest) // kind.itemsize)
    return payload
