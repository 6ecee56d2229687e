"""Places where a topic's messages are missing. Each is marked among the messages, and told for as long as they last."""

import re
from collections import Counter
from datetime import datetime, timezone
from enum import Enum

from edgefl_broker.mqtt.connection import MAX_READINGS
from edgefl_broker.protocol.notes import Code, Note
from edgefl_device.data.sources.base import Message

QUEUE = 1000  # the messages that Mosquitto and EMQX hold for a client that is away, by default
_MARK = "$gap"


class Gap(Enum):
    TOO_LARGE = "too large"
    TOO_FAST = "too fast"
    NO_SESSION = "no session"
    QOS_0 = "qos 0"
    QUEUE_FULL = "queue full"
    POWER_CUT = "power cut"
    UNREAD = "unread"

    def mark(self, time: float, count: int = 1) -> Message:
        return Message(f"{_MARK}/{self.value}/{count}", 0, time, b"")


_WORDS = {
    Gap.TOO_LARGE: f"skipped {{}} messages of over {MAX_READINGS // 10**6} MB. Send fewer readings in each",
    Gap.TOO_FAST: "lost {} messages that came faster than this device could take them in",
    Gap.UNREAD: "{} messages left the store before a job read them. Raise data.max_megabytes, or data.keep",
    Gap.NO_SESSION: "has {} gaps where the broker had not kept this device's session. Turn on the broker's persistence",
    Gap.QOS_0: "has {} gaps where this device was away, so messages may be lost. Publish them at QoS 1",
    Gap.QUEUE_FULL: f"has {{}} possible gaps where this device was away for {QUEUE:,} messages or more, which is all "
    "that many brokers hold. Raise that limit (Mosquitto's max_queued_messages)",
    Gap.POWER_CUT: "has {} gaps where the power failed, which may cost the last second's messages",
}


class Gaps:
    """A tally of the marks that a reader has passed."""

    def __init__(self) -> None:
        self._counts, self._latest = Counter[Gap](), dict[Gap, float]()

    def count(self, message: Message) -> Message:
        if not message.data and message.origin.startswith(_MARK):
            _, kind, count = message.origin.split("/")
            self._counts[Gap(kind)] += int(count)
            self._latest[Gap(kind)] = message.time
        return message

    def notes(self, topic: str) -> list[Note]:
        notes = []
        for gap, count in self._counts.items():
            words, cure = _WORDS[gap].format(f"{count:,}").partition(". ")[::2]
            words = re.sub(r"(gap|message)s", r"\1", words, count=1) if count == 1 else words
            when = f"{datetime.fromtimestamp(self._latest[gap], timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
            notes.append(Note(f"{topic}: {words} (last at {when}). {cure}".strip(), Code.ROWS_LEFT_OUT, count))
        return notes
