"""A topic's store, read while it is written."""

import io
from pathlib import Path

import pytest

from edgefl_device.data.sources.base import Message
from edgefl_device.data.sources.store import MessageStore, Position


class Growing(io.RawIOBase):
    """A file that is seen to end early once, before the rest of a write shows."""

    def __init__(self, data, end):
        self.whole, self.end = io.BytesIO(data), end
        self.seek, self.tell, self.readable, self.seekable = self.whole.seek, self.whole.tell, *[lambda: True] * 2

    def readinto(self, buffer):
        if self.end == self.tell():
            self.end = None
            return 0
        return self.whole.readinto(memoryview(buffer)[: self.end and self.end - self.tell()])


@pytest.mark.parametrize("missing", [1, 5, 30, 45])
def test_a_message_that_is_half_written_is_read_whole(tmp_path, monkeypatch, missing):
    store, sent = MessageStore(tmp_path), [b'{"reading": %d}' % number for number in range(4)]
    store.append(Message("topic", 0, 1.5, data) for data in sent)
    written = next(tmp_path.glob("*.log")).read_bytes()
    file = Growing(written, len(written) - missing)
    monkeypatch.setattr(Path, "open", lambda *_: io.BufferedReader(file))
    assert [message.data for block in store.read(Position()) for message in block] == sent
