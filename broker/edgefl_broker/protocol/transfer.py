"""Chunked transfer. The receiver pulls, so that a lost chunk costs that chunk and nothing else."""

import hashlib
import math
import random
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from edgefl_broker.protocol.limits import DEFAULT_CHUNK, WINDOW
from edgefl_broker.protocol.messages import Chunk, Pull, SharedPull
from edgefl_broker.protocol.tasks import BlobName
from edgefl_broker.protocol.wire import DIGEST_SIZE

_FIRST_BURST = 8192
_LEAST_BURST = 2048
_LEAST_CHUNK = 1024
_BURST_SECONDS = 0.25  # a cut link loses at most about this much of its time
_LONGEST_WAIT = 10.0
_UNFINISHED = bytes(8)
_HASH_STEP = 1 << 20
_BROADCAST_SPEED = 50_000  # bytes a second; on a slower link, a full window would hold up heartbeats for too long
_PROBE_CHUNK, _PROBE_CHUNKS = 4096, 4  # a broadcast starts small, so that slow links leave it unharmed

PULL_SIZE = len(Pull(bytes(DIGEST_SIZE), 0, 0, 0).encode())
CHUNK_HEAD_SIZE = len(Chunk(bytes(DIGEST_SIZE), 0, b"").encode())


def framing(length: int) -> tuple[int, int]:
    """The bytes of pulls and of chunk headers that carry a blob over a good link."""
    chunks = math.ceil(length / DEFAULT_CHUNK)
    return math.ceil(chunks / WINDOW) * PULL_SIZE, chunks * CHUNK_HEAD_SIZE


def backoff(first: float, attempts: int) -> float:
    """Seconds until the next try, with jitter so that a fleet does not retry in step."""
    return min(first * 2.0 ** min(attempts, 8), _LONGEST_WAIT) * random.uniform(1.0, 1.25)


class Storage(Protocol):
    def read(self, offset: int, length: int) -> bytes: ...
    def write(self, offset: int, data: bytes) -> None: ...


class InMemory:
    def __init__(self, data: bytes | int) -> None:
        self._data = bytearray(data)

    def read(self, offset: int, length: int) -> bytes:
        return bytes(memoryview(self._data)[offset : offset + length])

    def write(self, offset: int, data: bytes) -> None:
        self._data[offset : offset + len(data)] = data


def answer(pull: Pull, source: Storage, length: int) -> Iterator[Chunk]:
    """The chunks that a pull asks for, as far as the blob reaches."""
    end = min(pull.offset + pull.length, length)
    for offset in range(pull.offset, end, pull.chunk):
        yield Chunk(pull.digest, offset, source.read(offset, min(pull.chunk, end - offset)))


class Pace:
    """How much to ask of one peer at a time, and how long to wait for it."""

    def __init__(self, max_chunk: int) -> None:
        self.max_chunk = max_chunk
        self._keeps_up: deque[bool] = deque(maxlen=_PROBE_CHUNKS - 1)
        self._rate = 0.0
        self._burst = _FIRST_BURST
        self._usual_delay = 0.25
        self._least_delay = 0.0  # until it is known

    def limit(self, *rates: float) -> None:
        """Note the publishes a second that either side keeps to; 0 is no limit. Messages are then what is scarce."""
        if (rate := min(filter(None, rates), default=0.0)) != self._rate:
            self._rate, self._burst = rate, 2 * self.max_chunk if rate else _FIRST_BURST

    @property
    def window(self) -> int:
        """The most chunks to ask for: under a limit, a second's publishes."""
        return max(2, math.ceil(min(self._rate, WINDOW))) if self._rate else WINDOW

    @property
    def chunk(self) -> int:
        return min(max(self._burst // (2 if self._rate else 4), _LEAST_CHUNK), self.max_chunk)

    @property
    def burst(self) -> int:
        return min(self._burst, self.chunk * self.window)

    def spacing(self, chunks: int) -> float:
        """The seconds that a rate limit adds to so many messages."""
        return chunks / self._rate if self._rate else 0.0

    def patience(self, attempts: int) -> float:
        least = 2 + self.spacing(2 * self.window) if self._rate else 0.75
        return max(backoff(max(least, 3 * self._usual_delay), attempts), least)

    def began(self, delay: float) -> None:
        """The first chunk of a burst came this long after the pull."""
        self._usual_delay += (delay - self._usual_delay) / 4
        self._least_delay = min(self._least_delay or math.inf, delay)

    def arrived(self, size: int, chunks: int, seconds: float) -> None:
        """The rest of a burst took this long. That gives the link's speed, whatever queue the pull stood in."""
        speed = size / max(seconds - self.spacing(chunks), 1e-6)
        self._resize(min(speed * max(_BURST_SECONDS, 3 * self._least_delay), 4 * self._burst))

    def spaced(self, size: int, seconds: float) -> None:
        """A chunk came this long after the one before it in its burst."""
        self._keeps_up.append(size > _BROADCAST_SPEED * (seconds - self.spacing(1)))

    @property
    def slow(self) -> bool:
        """Too slow for a broadcast. A busy processor delays some chunks, and only a slow link delays them all."""
        return len(self._keeps_up) == self._keeps_up.maxlen and not any(self._keeps_up)

    def lost(self, *, in_silence: bool) -> None:
        if not (in_silence and self._rate):  # under a limit, pulls queue for long
            self._resize(self._burst / 2)

    def _resize(self, burst: float) -> None:
        self._burst = int(max(_LEAST_BURST, min(burst, self.max_chunk * WINDOW)))


class Download:
    """The receiving end of one blob. If `shared`, it asks for the same ranges as all other listeners."""

    def __init__(self, name: BlobName, storage: Storage, pace: Pace, *, shared: bool = False) -> None:
        self.name = name
        self.channel = ""  # on which the last shared pull may be answered
        self.storage = storage
        self.asked_again = 0  # bytes
        self._pace, self._shared = pace, shared
        self._gaps = [(0, name.length)] if name.length else []
        self._pull: Pull | None = None
        self._asked_up_to = 0
        self._asked_at = self._due = self._last_chunk = 0.0
        self._first_chunk: tuple[float, int] | None = None  # of this burst: its time and size
        self._attempts = 0

    @property
    def complete(self) -> bool:
        return not self._gaps

    @property
    def streamed(self) -> bool:
        """Such a blob is made while it is pulled. It has no digest for a name, and ends with that of the rest."""
        return self.name.digest.startswith(_UNFINISHED) and self.name.length > DIGEST_SIZE

    def intact(self) -> bool:
        length, digest, checksum = self.name.length, self.name.digest, hashlib.sha256()
        if self.streamed:
            length -= DIGEST_SIZE
            digest = bytes(self.storage.read(length, DIGEST_SIZE))
        for offset in range(0, length, _HASH_STEP):
            checksum.update(self.storage.read(offset, min(_HASH_STEP, length - offset)))
        return checksum.digest()[:DIGEST_SIZE] == digest

    def due(self, now: float) -> bool:
        """Whether it is time to pull: the last burst has arrived, or is overdue."""
        return not self.complete and now >= self._due

    def hurry(self) -> None:
        """The link was cut, so there is no point in waiting for the burst."""
        self._due = 0.0

    def pull(self, now: float) -> Pull:
        if self._pull is not None:
            self._attempts += 1
            if self._first_chunk is not None or self._attempts > 2:  # mere silence is more likely a queue
                self._pace.lost(in_silence=self._first_chunk is None)
        start, end = self._gaps[0]
        self._pull = Pull(self.name.digest, start, min(end - start, self._pace.burst), self._pace.chunk)
        if self._shared and not self._pace.slow:
            shared = self._shared_pull(start)
            if shared.offset == start and start + shared.length <= end:
                self._pull, self.channel = shared, shared.channel
            else:  # only what it missed, so as to be in step again
                self._pull = replace(self._pull, length=min(self._pull.length, shared.offset + shared.length - start))
        end = start + self._pull.length
        self.asked_again += max(0, min(end, self._asked_up_to) - start)
        self._asked_up_to = max(self._asked_up_to, end)
        self._asked_at, self._first_chunk = now, None
        waits_for_others = isinstance(self._pull, SharedPull)
        self._due = now + self._pace.patience(self._attempts + 2 * waits_for_others)
        return self._pull

    def _shared_pull(self, offset: int) -> SharedPull:
        """The one whose range holds that offset."""
        chunk, start = min(self._pace.max_chunk, _PROBE_CHUNK), 0
        if offset >= (length := chunk * _PROBE_CHUNKS):
            chunk, start = self._pace.max_chunk, length
            length = chunk * self._pace.window
            start += (offset - start) // length * length
        return SharedPull(self.name.digest, start, min(length, self.name.length - start), chunk)

    def take(self, chunk: Chunk, now: float) -> bool:
        """Store a chunk. False if it was a duplicate, or was never asked for."""
        start, end = chunk.offset, chunk.offset + len(chunk.data)
        if chunk.digest != self.name.digest or end > self._asked_up_to or not self._misses(start, end):
            return False
        gaps = [gap for low, high in self._gaps for gap in ((low, min(high, start)), (max(low, end), high))]
        gaps = [(low, high) for low, high in gaps if low < high]
        if len(gaps) > 4 * WINDOW:  # no sender that answers our pulls can leave this many
            return False
        self.storage.write(start, chunk.data)
        self._gaps = gaps
        if self._pull is not None:
            self._time(self._pull, len(chunk.data), now)
        return True

    def _misses(self, start: int, end: int) -> bool:
        return any(low < end and start < high for low, high in self._gaps)

    def _time(self, pull: Pull, size: int, now: float) -> None:
        if self._first_chunk is None:
            self._first_chunk = (now, size)
            # After a retry, nobody knows which pull this answers; and a shared one waited for others.
            if not self._attempts and not isinstance(pull, SharedPull):
                self._pace.began(now - self._asked_at)
        elif size >= pull.chunk:
            self._pace.spaced(size, now - self._last_chunk)
        self._last_chunk = now
        if self._misses(pull.offset, pull.offset + pull.length):
            self._due = now + self._pace.patience(0)
            return
        first_time, first_size = self._first_chunk
        if pull.length > first_size:
            self._pace.arrived(pull.length - first_size, pull.count - 1, now - first_time)
        self._pull, self._attempts, self._due = None, 0, now
