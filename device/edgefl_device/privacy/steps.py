"""What a coordinator says at each step of secure aggregation, as a MASKING blob (docs/internals/protocol.md)."""

import math
import struct
from dataclasses import astuple, dataclass
from enum import IntEnum

import numpy as np

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.wire import Cursor, pack

FORMAT = 1  # apart from the protocol's version: devices store these bytes, and derive keys from them
KEY = 32
SEALED = 80  # two shares, and the cipher's tag
SMALLEST_GROUP = 3  # of two devices, each could read the other's update from the sum
_MOST_DEVICES, _MOST_HOLDERS = 1 << 20, 1024
_GROUP = "16sIIII"


@dataclass(frozen=True)
class Group:
    """The devices of one sum, numbered around a ring."""

    session: bytes  # 16 random bytes
    size: int
    reach: int  # how many on each side are a device's neighbours
    least: int  # the fewest updates that the sum may hold
    sharers: int  # how many devices' noise together is the job's

    def holders(self, position: int) -> list[int]:
        """Those that hold shares of that device's secrets: itself and its neighbours."""
        if 2 * self.reach + 1 >= self.size:
            return list(range(self.size))
        return [(position + offset) % self.size for offset in range(-self.reach, self.reach + 1)]

    def rank(self, owner: int, holder: int) -> int:
        """That holder's place among the owner's."""
        return holder if 2 * self.reach + 1 >= self.size else (holder - owner + self.reach) % self.size

    @property
    def threshold(self) -> int:
        """Over half, so that no two sets of holders can open one secret each of the same device."""
        return min(2 * self.reach + 1, self.size) // 2 + 1

    def context(self, purpose: bytes, terms: bytes) -> bytes:
        """Goes into every agreed key, so that devices which were told different things cannot work together."""
        return b"edgefl " + purpose + pack(_GROUP, *astuple(self), version=FORMAT) + terms


@dataclass(frozen=True)
class Start:
    """Comes with the task itself. The device keeps its result, and answers with two fresh public keys."""

    sharers: int = 1  # at most

    def encode(self) -> bytes:
        return pack("BI", 0, self.sharers, version=FORMAT)


@dataclass(frozen=True)
class Share:
    """The device answers with shares of its secrets, sealed for each neighbour."""

    group: Group
    position: int
    keys: list[bytes]  # each holder's two

    def encode(self) -> bytes:
        return pack(f"B{_GROUP}I", 1, *astuple(self.group), self.position, version=FORMAT) + b"".join(self.keys)


class Form(IntEnum):
    """What the units of a sum belong to."""

    PLAIN = 0  # it has none
    VALUES = 1  # each value of its one vector
    TRIANGLES = 2  # each feature, in the triangles of feature sums


@dataclass(frozen=True)
class Upload:
    """The device answers with its masked vectors."""

    session: bytes
    scales: list[tuple[int, float]]  # each vector's width, and what to multiply it by before rounding
    sealed: dict[int, bytes]  # by sender
    form: Form = Form.PLAIN
    units: tuple[float, ...] = ()

    def encode(self) -> bytes:
        scales = b"".join(struct.pack("<Bd", *scale) for scale in self.scales)
        sealed = b"".join(struct.pack("<I", sender) + shares for sender, shares in self.sealed.items())
        units = struct.pack(f"<BI{len(self.units)}d", self.form, len(self.units), *self.units)
        return pack("B16sB", 2, self.session, len(self.scales), version=FORMAT) + scales + units + sealed


@dataclass(frozen=True)
class Unmask:
    """The device answers with one share for each holder that it heard from, itself too, in their order."""

    session: bytes
    survivors: frozenset[int]

    def encode(self) -> bytes:
        flags = np.zeros(max(self.survivors, default=0) + 1, bool)
        flags[list(self.survivors)] = True
        return pack("B16s", 3, self.session, version=FORMAT) + np.packbits(flags, bitorder="little").tobytes()


Step = Start | Share | Upload | Unmask


def decode(data: bytes) -> Step:
    cursor = Cursor.after_version(data, FORMAT)
    match cursor.fields("B"):
        case (0,):
            return Start(max(1, *cursor.fields("I")))
        case (1,):
            return _read_share(cursor)
        case (2,):
            return _read_upload(cursor)
        case (3,) if cursor.remaining <= 16 + _MOST_DEVICES // 8:
            (session,) = cursor.fields("16s")
            flags = np.unpackbits(np.frombuffer(cursor.take(cursor.remaining), np.uint8), bitorder="little")
            return Unmask(session, frozenset(np.flatnonzero(flags).tolist()))
    raise ProtocolError("this step of secure aggregation is unknown here. Update edgefl on this device")


def _read_share(cursor: Cursor) -> Share:
    group, (position,) = Group(*cursor.fields(_GROUP)), cursor.fields("I")
    sized = position < group.size <= _MOST_DEVICES and 0 < group.reach < _MOST_HOLDERS // 2
    if not sized or not 0 < group.sharers <= group.least <= group.size:
        raise ProtocolError("the group of a masked sum is out of range")
    return Share(group, position, [bytes(cursor.take(2 * KEY)) for _ in group.holders(position)])


def _read_upload(cursor: Cursor) -> Upload:
    session, count = cursor.fields("16sB")
    scales, sealed = [cursor.fields("Bd") for _ in range(count)], {}
    form, count = cursor.fields("BI")
    units = tuple(np.frombuffer(cursor.take(8 * count), "<f8").tolist())
    sound = all(0 < number < math.inf for number in (*units, *(factor for _, factor in scales)))
    if not sound or form > max(Form) or any(width not in (2, 3, 4, 8) for width, _ in scales):
        raise ProtocolError("the scale of a masked sum is out of range")
    while cursor.remaining:
        sender, shares = cursor.fields(f"I{SEALED}s")
        sealed[sender] = shares
    return Upload(session, scales, sealed, Form(form), units)
