"""What a coordinator is about to publish. Under a rate limit, work waits here rather than in the link's queue, where it
would grow stale, be asked for again, and at last be dropped."""

from edgefl_broker.protocol.messages import Message

_LEAD = 0.05  # seconds of publishes that the link is given ahead, so that it never idles


class Outbox:
    """`rate` is the most publishes in a second, or 0."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.ready: list[tuple[str, str, bytes]] = []  # device, the topic's last level, payload
        self._posted: dict[tuple[str, str], bytes] = {}
        self._now = self._free_at = 0.0

    @property
    def has_room(self) -> bool:
        return not self._posted and self.backlog <= _LEAD

    @property
    def backlog(self) -> float:
        """The seconds until what was sent has left."""
        return max(self._free_at - self._now, 0.0)

    def spacing(self, messages: int) -> float:
        return messages / self.rate if self.rate else 0.0

    def send(self, device: str, message: Message, level: str = "") -> int:
        """For work, once there is room. Returns its size."""
        return self._release(device, level or message.KIND, message.encode())

    def post(self, device: str, message: Message) -> int:
        """For an answer, which goes before work and replaces one of its kind that waits. Returns the bytes added."""
        if not self.rate:
            return self.send(device, message)
        before = len(self._posted.get((device, message.KIND), b""))
        payload = self._posted[device, message.KIND] = message.encode()
        return len(payload) - before

    def tick(self, now: float) -> None:
        self._now = now
        while self._posted and self.backlog <= _LEAD:
            key = next(iter(self._posted))
            self._release(*key, self._posted.pop(key))

    def _release(self, device: str, level: str, payload: bytes) -> int:
        self.ready.append((device, level, payload))
        self._free_at = max(self._free_at, self._now) + self.spacing(1)
        return len(payload)
