"""What a device has trained on, as fingerprints, so that it is never validated on later."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.checks.fingerprints import among
from edgefl_device.support.files import write_atomically

_MAGIC, _FORMAT = b"EFLT", 1
_HEAD = struct.Struct("<4sIQ")  # then keys of 8 bytes
_SPARE = 1 << 16


class TrainedSet:
    """With a `path`, it outlasts a restart within one `run`. Only new keys are written.

    Unless `lasting`, the data will not change, and nothing is kept that only a later call would need.
    """

    def __init__(self, path: Path | None = None, run: int = 0, *, lasting: bool = True) -> None:
        self.lasting = lasting
        self._path, self._head = path, _HEAD.pack(_MAGIC, _FORMAT, run)
        stored = path.read_bytes() if path and path.is_file() else b""
        if len(stored) >= _HEAD.size and stored[:4] == _MAGIC and _HEAD.unpack_from(stored)[1] > _FORMAT:
            raise EdgeflError(f"{path} was written by a later version of edgefl. Upgrade this device.")
        body = stored[_HEAD.size :] if stored.startswith(self._head) else b""
        self._keys: NDArray[np.uint64] = np.sort(np.frombuffer(body, "<u8", len(body) // 8))
        self._appendable = bool(body) and len(body) % 8 == 0

    def __len__(self) -> int:
        return len(self._keys)

    def holds(self, keys: NDArray[Any]) -> NDArray[np.bool_]:
        return among(keys.astype(np.uint64, copy=False), self._keys)

    def add(self, keys: NDArray[Any], *, present: int) -> None:
        """`keys` are all that are trained on now, of data that has about `present` keys."""
        keys = np.sort(keys[keys != 0]).astype(np.uint64, copy=False)
        if not len(new := np.unique(keys[~self.holds(keys)])):
            return
        if len(self._keys) > 2 * present + _SPARE:  # most are of data that is gone
            self._keys, self._appendable = np.unique(keys), False
        else:
            self._keys = np.insert(self._keys, np.searchsorted(self._keys, new), new)
        if self._path and self._appendable and self._path.is_file():
            with self._path.open("ab") as file:
                file.write(new.astype("<u8").tobytes())
        elif self._path:
            write_atomically(self._path, self._head + self._keys.astype("<u8").tobytes())
            self._appendable = True
