"""The messages that steer a run, each with a fixed little-endian layout. docs/internals/protocol.md specifies them."""

import struct
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import ClassVar, get_args

from typing_extensions import Self

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.capabilities import EVERYTHING, Capabilities, known
from edgefl_broker.protocol.limits import DEFAULT_CHUNK, MAX_CHUNK, MIN_CHUNK, WINDOW
from edgefl_broker.protocol.tasks import Task
from edgefl_broker.protocol.wire import DIGEST_SIZE, VERSION, Cursor, pack, pack_extras, pack_text

ANY_PROGRAM = bytes(DIGEST_SIZE)
_PROBLEM_BYTES, _ALARM_BYTES = 500, 4000
_CHANNELS = 251  # few enough for a broker to remember, and prime, so that one blob's ranges seldom share one


class Presence(IntFlag):
    READY = 1  # the data is loaded: send tasks
    RECONNECTED = 2  # whatever was on its way to or from the device is lost
    LEAVING = 4  # a goodbye
    LISTENS = 8  # it has heard a beacon on this connection, so broadcasts reach it
    COMPILING = 16  # it is preparing the program of the task in hand, whose time does not run meanwhile


class Extra(IntEnum):
    PROBLEM = 1
    RATE = 2
    BOOT = 3
    ROUND = 4
    ARRIVED = 5


def _pack_rate(rate: float) -> bytes:
    return struct.pack("<f", min(rate, 1e9)) if rate else b""


def _read_rate(extras: dict[int, bytes]) -> float:
    rate: float = struct.unpack("<f", data)[0] if len(data := extras.get(Extra.RATE, b"")) == 4 else 0.0
    return max(rate, 0.1) if rate > 0 else 0.0


@dataclass(frozen=True, kw_only=True)
class Hello:
    """A device's introduction, repeated as its heartbeat."""

    KIND: ClassVar[str] = "hello"

    presence: Presence = Presence(0)  # noqa: RUF009
    boot: int = 0  # differs each time the device starts
    session: int = 0  # from the welcome it last accepted
    task: int = 0  # the task it has in hand
    max_chunk: int = DEFAULT_CHUNK
    memory: int = 0  # bytes; 0 is unknown
    program: bytes = ANY_PROGRAM  # the only program that firmware can run
    capabilities: Capabilities = EVERYTHING
    model: str = ""
    problem: str = ""  # why it is not ready, or is leaving
    rate: float = 0.0  # the most that it publishes in a second; 0 is no limit
    arrived: int | None = None  # the samples that it has ever taken in, if it can tell; a change means new data

    def encode(self) -> bytes:
        numbers = (self.presence, self.boot, self.session, self.task, self.max_chunk, self.memory)
        problem = self.problem.encode(errors="replace")[:_PROBLEM_BYTES]
        arrived = b"" if self.arrived is None else self.arrived.to_bytes(8, "little")
        extras = pack_extras({Extra.PROBLEM: problem, Extra.RATE: _pack_rate(self.rate), Extra.ARRIVED: arrived})
        ids = bytes([len(self.capabilities), *sorted(self.capabilities)])
        return pack("BIIQIQ16s", *numbers, self.program) + ids + pack_text(self.model) + extras

    @classmethod
    def read(cls, cursor: Cursor) -> Self:
        head = cursor.named(cls, "BIIQIQ16s")
        if head["max_chunk"] < MIN_CHUNK:
            raise ProtocolError(f"a device must take chunks of at least {MIN_CHUNK} bytes")
        head |= {"presence": Presence(head["presence"]), "max_chunk": min(head["max_chunk"], MAX_CHUNK)}
        ids, model, extras = cursor.take(*cursor.fields("B")), cursor.text(), cursor.extras()
        problem = extras.get(Extra.PROBLEM, b"")[:_PROBLEM_BYTES].decode(errors="ignore")
        head["arrived"] = int.from_bytes(count, "little") if len(count := extras.get(Extra.ARRIVED, b"")) == 8 else None
        return cls(**head, capabilities=known(ids), model=model[:64], problem=problem, rate=_read_rate(extras))


class Status(IntEnum):
    RUNNING = 0
    FINISHED = 1
    FAILED = 2
    REFUSED = 3  # this device alone
    STOPPED = 4  # interrupted; it may be resumed


@dataclass(frozen=True, kw_only=True)
class Welcome:
    """The answer to every hello. Its layout is the same in all versions, so that any device can be refused."""

    KIND: ClassVar[str] = "welcome"

    status: Status
    session: int  # differs each time the coordinator starts
    run: int  # stays the same when a run is resumed
    heartbeat: int  # seconds
    text: str = ""  # while running, the reader settings for a device that is new to this session; else the reason
    rate: float = 0.0  # the most that the coordinator publishes in a second; 0 is no limit
    boot: int | None = None  # the only boot that it is meant for
    round: int | None = None  # the last one, once the run is finished
    version: int = VERSION

    def encode(self) -> bytes:
        numbers = {Extra.BOOT: self.boot, Extra.ROUND: self.round}
        given = {tag: number.to_bytes(4, "little") for tag, number in numbers.items() if number is not None}
        extras = pack_extras({Extra.RATE: _pack_rate(self.rate)} | given)
        head = struct.pack("<BBIQH", self.version, self.status, self.session, self.run, self.heartbeat)
        return head + pack_text(self.text) + extras

    @classmethod
    def read(cls, cursor: Cursor) -> Self:
        head = cursor.named(cls, "BIQH")
        if head["status"] > max(Status) or not head["session"] or not head["heartbeat"]:
            raise ProtocolError("the welcome's status, session or heartbeat is out of range")
        head["status"], text, extras = Status(head["status"]), cursor.text(), cursor.extras()
        numbers = {tag: int.from_bytes(data, "little") for tag, data in extras.items() if len(data) == 4}
        boot, round_ = numbers.get(Extra.BOOT), numbers.get(Extra.ROUND)
        return cls(**head, text=text, rate=_read_rate(extras), boot=boot, round=round_)


class _Fixed:
    """A message that is its fields in order, packed by LAYOUT."""

    KIND: ClassVar[str]
    LAYOUT: ClassVar[str]

    def encode(self) -> bytes:
        return pack(self.LAYOUT, *vars(self).values())

    @classmethod
    def read(cls, cursor: Cursor) -> Self:
        return cls(*cursor.fields(cls.LAYOUT))


@dataclass(frozen=True)
class IdClaim(_Fixed):
    """Two boots say hello under one id. Unsettled, it asks the holder to speak; settled, it sends any other away."""

    KIND, LAYOUT = "claim", "I?"

    holder: int
    settled: bool


@dataclass(frozen=True)
class Beacon(_Fixed):
    """Sent to the whole job. A device that hears it knows that the broker's rules let broadcasts through."""

    KIND, LAYOUT = "beacon", ""


@dataclass(frozen=True)
class Offer(_Fixed):
    """A device has a reply ready to be pulled."""

    KIND, LAYOUT = "offer", "QI16s"

    task: int
    length: int
    digest: bytes


@dataclass(frozen=True)
class Pull(_Fixed):
    """A request for a range of a blob, in chunks of a given size."""

    KIND, LAYOUT = "pull", "16sIII"

    digest: bytes
    offset: int
    length: int
    chunk: int

    @property
    def count(self) -> int:
        return -(-self.length // self.chunk)

    @classmethod
    def read(cls, cursor: Cursor) -> Self:
        pull = super().read(cursor)
        if not MIN_CHUNK <= pull.chunk <= MAX_CHUNK or not 1 <= pull.count <= WINDOW:
            raise ProtocolError(f"a pull asks for 1 to {WINDOW} chunks of {MIN_CHUNK} to {MAX_CHUNK} bytes")
        return pull


@dataclass(frozen=True)
class SharedPull(Pull):
    """A pull that may be answered on its channel, once for all who ask the same."""

    KIND: ClassVar[str] = "share"

    @property
    def channel(self) -> str:
        """The last level of that topic. A device listens only while it asks, so a slow one is never swamped."""
        return f"chunk-{self.chunk}-{(self.digest[0] + self.offset // self.chunk) % _CHANNELS}"


@dataclass(frozen=True)
class Chunk:
    KIND: ClassVar[str] = "chunk"

    digest: bytes
    offset: int
    data: bytes

    def encode(self) -> bytes:
        return pack("16sI", self.digest, self.offset) + self.data

    @classmethod
    def read(cls, cursor: Cursor) -> Self:
        digest, offset = cursor.fields("16sI")
        if not 0 < cursor.remaining <= MAX_CHUNK:
            raise ProtocolError(f"a chunk holds 1 to {MAX_CHUNK} bytes")
        return cls(digest, offset, bytes(cursor.take(cursor.remaining)))


@dataclass(frozen=True)
class Ack(_Fixed):
    """Up: the device has all that the task needs, or (task 0) knows the run is over. Down: drop that task."""

    KIND, LAYOUT = "ack", "Q"

    task: int


@dataclass(frozen=True)
class Alarm:
    """An alarm as it stands. It is sent again until a label with that version comes back."""

    KIND: ClassVar[str] = "alarm"

    version: int
    clock: float  # the device's Unix time, which may be wrong
    record: bytes  # JSON

    def encode(self) -> bytes:
        return pack("Id", self.version, self.clock) + self.record

    @classmethod
    def read(cls, cursor: Cursor) -> Self:
        version, clock = cursor.fields("Id")
        if cursor.remaining > _ALARM_BYTES or not 0 <= clock < 1e11:
            raise ProtocolError(f"an alarm holds a time, and up to {_ALARM_BYTES:,} bytes")
        return cls(version, clock, bytes(cursor.take(cursor.remaining)))


@dataclass(frozen=True)
class Label(_Fixed):
    """The version of an alarm that the coordinator has stored, and the operator's verdict on it, if any."""

    KIND, LAYOUT = "label", "6sIB"

    alarm: bytes
    version: int
    verdict: int


Message = Hello | Welcome | IdClaim | Beacon | Task | Offer | Pull | SharedPull | Chunk | Ack | Alarm | Label

_TYPES: dict[str, type[Message]] = {type_.KIND: type_ for type_ in get_args(Message)}


def decode(kind: str, payload: bytes) -> Message:
    """The message that arrived on a topic of that kind. Bytes after the known fields are ignored."""
    if kind not in _TYPES:
        raise ProtocolError(f"{kind!r} is not a kind of message")
    return _TYPES[kind].read(Cursor.after_version(payload))
