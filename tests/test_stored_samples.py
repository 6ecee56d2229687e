"""What a device held, in the first format of `samples.bin` and the third of a topic's store."""

from pathlib import Path

import numpy as np
import pytest

from edgefl_device.data import ReaderSettings
from edgefl_device.data.live.file_watch import file_feed
from edgefl_device.data.live.topic_watch import stored_feed
from edgefl_device.data.sources.store import MessageStore
from tests.support.stored import unpacked


@pytest.mark.parametrize("source", ["log", "topic"])
def test_a_device_holds_what_it_held_then(tmp_path, monkeypatch, source):
    """The rare class is in neither the log nor the store any more, and nor is the topic's header."""
    monkeypatch.chdir(unpacked("held-1", tmp_path))
    topic = stored_feed("pump", MessageStore(Path("store")), None)
    feed = file_feed(Path("log.csv"), state=Path("state")) if source == "log" else topic
    samples, then = feed.refresh(ReaderSettings(time="t", window=4, stride=2, keep=100)), np.load("then.npz")
    np.testing.assert_array_equal(samples.batch(slice(None)), then[f"{source}_x"])
    assert [samples.classes[label] for label in samples.labels] == then[f"{source}_y"].tolist()
    assert "rare" in samples.classes and ("QoS 1" in " ".join(samples.notes)) == (source == "topic")
