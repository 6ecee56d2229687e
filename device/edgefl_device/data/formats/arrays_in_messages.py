"""Arrays in a message, which are either rows that were sent together or the channels of one row."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

from edgefl_device.data.formats.base import Batch, MalformedError, Record
from edgefl_device.data.names import RATE, is_time_name, listed, name_key

LONGEST_VECTOR = 12  # a lone array of no more values is taken for channels, such as an IMU's nine
_MOST_CELLS = 3_000_000
_SAMPLES = {"samples", "batch", "buffer", "waveform"}
_AXIS = re.compile(r"(^|[._]|^[agm]|acc|accel|gyro?|mag)[xyz]$")
_RATE = re.compile(f"{RATE}|hz")
_INTERVAL = re.compile(r"(sampl(e|ing)_?)?(interval|period|dt|step)(_?(?P<unit>s|ms|us))?")
_COUNTS = re.compile(r"seq(uence)?(_?n[or])?|n|count(er)?|len(gth)?|size|offsets?")


def states_spacing(name: str) -> bool:
    key = _last_part(name)
    return bool(_RATE.fullmatch(key) or _INTERVAL.fullmatch(key))


def are_rows(arrays: dict[str, list[str]], cells: Record) -> bool:
    """For arrays of one length, of which the job says nothing."""
    length, keys = len(next(iter(arrays.values()))), list(map(name_key, arrays))
    if length > LONGEST_VECTOR or any(is_time_name(key) or key in _SAMPLES for key in map(_last_part, keys)):
        return True
    if len(arrays) > 1 and (length > 4 or all(map(_AXIS.search, keys))):
        return True
    return length > 4 and any(map(states_spacing, cells))


def batch_of(arrays: dict[str, list[str]], cells: Record, named: Iterable[str] = ()) -> Batch:
    """A row for each place in the arrays, with the message's other `cells` but for those that describe the batch."""
    if len(lengths := set(map(len, arrays.values()))) > 1:
        cure = "Name arrays of one length in data.features"
        raise MalformedError(f"its arrays {listed(arrays, 5)} differ in length. {cure}")
    if lengths.pop() * (len(arrays) + len(cells)) > _MOST_CELLS:
        raise MalformedError(f"it would make over {_MOST_CELLS:,} cells")
    timed = any(is_time_name(_last_part(name)) and name_key(name) in named for name in cells)
    own_times = not timed and any(is_time_name(_last_part(name)) for name in arrays)

    def is_kept(name: str, rival_clock: bool) -> bool:
        key = _last_part(name)
        described = states_spacing(key) or _COUNTS.fullmatch(key) or (rival_clock and is_time_name(key))
        return not described or name_key(name) in named

    shared = {name: cell for name, cell in cells.items() if is_kept(name, own_times)}
    arrays = {name: array for name, array in arrays.items() if is_kept(name, timed)}
    names, rest = [*shared, *arrays], tuple(shared.values())
    batch = Batch(dict(zip(names, rest + row, strict=True)) for row in zip(*arrays.values(), strict=True))
    batch.step = _step(cells)
    return batch


def _step(cells: Record) -> float:
    """In seconds. An interval without a unit says nothing."""
    for name, cell in cells.items():
        with suppress(ValueError):
            if _RATE.fullmatch(key := _last_part(name)) and 0 < float(cell) < math.inf:
                return 1 / float(cell)
            if (interval := _INTERVAL.fullmatch(key)) and interval["unit"] and 0 < float(cell) < math.inf:
                return float(cell) * {"s": 1, "ms": 1e-3, "us": 1e-6}[interval["unit"]]
    return 0.0


def _last_part(name: str) -> str:
    return name.rpartition(".")[2].lower()
