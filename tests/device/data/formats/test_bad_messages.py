"""A message that is malformed, huge or deeply nested is counted, and stops nothing."""

import json

import cbor2
import pytest
from hypothesis import given, strategies as st

from edgefl_broker.protocol.notes import Code
from edgefl_device.data.faults import NoSamplesError
from tests.support.bad_messages import BAD, GOOD, TOPICS
from tests.support.messages import encoded, few, from_file, keys, rows_of, seeded, topic_feed

WORDS = ["x", "ts", "n", "v", "bn", "bt", "name", "value", "metrics", "fields", "tags", "timestamp", "columns", "fs"]
WORDS += ["end_device_ids", "uplink_message", "decoded_payload", "result", "topic", "payload", ""]
DOCUMENTS = st.recursive(
    st.sampled_from(WORDS) | st.floats() | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=5),
    max_leaves=25,
)


def read_around(folder, kind, *strays, step=100):
    topic, settings = TOPICS[kind], keys(features=["x"], window=1)
    messages = [*map(GOOD[kind], range(4)), *strays, *map(GOOD[kind], range(4, 8))]
    feed = topic_feed(folder, [(topic, message) for message in messages], settings, topic, step)
    return [row for [[row]] in rows_of(feed.refresh(settings))], feed.notes()


@pytest.mark.parametrize("name", BAD)
def test_a_costly_message_is_counted_and_its_neighbours_are_read(tmp_path, name):
    kind, make = BAD[name]
    rows, notes = read_around(tmp_path, kind, make())
    assert rows == list(range(8))
    assert [note.amount for note in notes if note.code == Code.ROWS_LEFT_OUT] == [1]


@pytest.mark.parametrize("kind", GOOD)
@few
@given(st.data())
def test_a_damaged_message_stops_nothing(tmp_path, kind, data):
    message = bytearray(encoded(GOOD[kind](3)))
    at = data.draw(st.integers(0, len(message) - 1))
    message[at : at + data.draw(st.integers(0, 40))] = data.draw(st.binary(max_size=3))
    assert set(read_around(tmp_path, kind, bytes(message))[0]) >= {0, 1, 2, 5, 6, 7}


@seeded
@given(st.lists(DOCUMENTS, min_size=1, max_size=4), st.sampled_from(["plant/pump", "plant/+"]), st.integers(0, 1))
def test_any_document_is_read_or_counted(tmp_path, documents, pattern, window):
    messages = [("plant/pump", pack(document)) for document in documents for pack in (json.dumps, cbor2.dumps)]
    feed = topic_feed(tmp_path, messages, settings := keys(window=window), pattern, 3)
    try:
        assert len(feed.refresh(settings))
    except NoSamplesError as error:
        assert "no sample" in str(error)


def test_a_line_that_is_too_long_costs_a_file_only_that_line(tmp_path):
    lines = [{"x": n % 7} for n in range(400)]
    samples = from_file(tmp_path, [*lines[:300], {"x": 9, "picture": "a" * 1_200_000}, *lines[300:]], keys())
    assert rows_of(samples) == [[n % 7] for n in range(400)] and "row 301: it has over 1,000,000" in samples.notes[0]
