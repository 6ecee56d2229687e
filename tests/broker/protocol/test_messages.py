import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.protocol.limits import MAX_BLOB
from edgefl_broker.protocol.messages import Ack, Chunk, Hello, Offer, Pull, Welcome, decode
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import BlobName, Kind, Role, Task
from edgefl_broker.protocol.topics import checked_name
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_broker.protocol.wire import digest_of, pack_names, unpack_names
from edgefl_device.codecs import codec_with
from edgefl_device.codecs.differences import apply_difference
from edgefl_device.storage.state import State
from edgefl_device.support.shuffle import shuffled

VECTORS = json.loads((Path(__file__).parents[2] / "vectors/protocol.json").read_text())
TYPES = {kind.KIND: kind for kind in (Hello, Welcome, Task, Offer, Pull, Chunk, Ack)}
seeded = settings(derandomize=True, max_examples=200, deadline=None)


def native(fields):
    def value(key, given):
        if key in ("digest", "program", "data"):
            return bytes.fromhex(given)
        if key == "capabilities":
            return frozenset(given)
        if key == "config":
            return TrainingConfig(**given)
        if key == "blobs":
            return {Role(blob["role"]): BlobName(blob["length"], bytes.fromhex(blob["digest"])) for blob in given}
        return int(given) if key in ("task", "memory", "run", "id", "after", "saved") else given

    return {"codec" if key == "bits" else key: value(key, given) for key, given in fields.items()}


@pytest.mark.parametrize("vector", VECTORS["messages"], ids=lambda vector: vector["kind"])
def test_messages_match_the_shared_vectors(vector):
    message, payload = TYPES[vector["kind"]](**native(vector["fields"])), bytes.fromhex(vector["hex"])
    assert message.encode() == payload
    assert decode(vector["kind"], payload) == message


def test_a_reply_matches_the_shared_vector():
    vector = VECTORS["reply"]
    sections = {Section(one["tag"]): bytes.fromhex(one["hex"]) for one in vector["sections"]}
    reply = Reply(**native(vector["fields"]), sections=sections)
    assert reply.encode().hex() == vector["hex"]
    assert Reply.decode(bytes.fromhex(vector["hex"])) == reply


def test_codecs_digests_and_shuffles_match_the_shared_vectors():
    values = np.frombuffer(bytes.fromhex(VECTORS["quantized"]["float32"]), "<f4")
    assert [codec_with(bits).encode(values)[0].hex() for bits in (8, 4)] == [
        VECTORS["quantized"][key] for key in ("int8", "int4")
    ]
    for one in VECTORS["digests"]:
        assert digest_of(bytes.fromhex(one["hex"])).hex() == one["digest"]
    for one in VECTORS["shuffles"]:
        assert shuffled(one["count"], one["seed"], one["epoch"])[:10].tolist() == one["first"]


@pytest.mark.parametrize("vector", [v for v in VECTORS["messages"] if v["kind"] != "chunk"], ids=lambda v: v["kind"])
def test_later_fields_are_ignored_and_a_cut_message_is_refused(vector):
    payload = bytes.fromhex(vector["hex"])
    assert decode(vector["kind"], payload + b"later") == decode(vector["kind"], payload)
    for length in range(len(payload)):
        with pytest.raises(ProtocolError):
            decode(vector["kind"], payload[:length])


@seeded
@given(
    st.sampled_from([*VECTORS["messages"], VECTORS["reply"]]), st.dictionaries(st.integers(1, 150), st.integers(0, 255))
)
def test_a_damaged_message_raises_only_a_protocol_error(vector, damage):
    payload = bytearray.fromhex(vector["hex"])
    for place, byte in damage.items():
        payload[place % len(payload)] = byte
    with contextlib.suppress(ProtocolError):
        message = decode(vector["kind"], bytes(payload)) if "kind" in vector else Reply.decode(bytes(payload))
        assert len(message.encode()) <= 3 * len(payload)


@seeded
@given(st.binary(max_size=80), st.sampled_from([b"", b"\x08\0\0\0\x02\0\0\0", b"\x04\0\0\0\xff\xff\xff\xff"]))
def test_damaged_blobs_and_state_raise_only_a_protocol_error(noise, head):
    assert State.from_bytes(noise) is None
    with contextlib.suppress(ProtocolError):
        assert len(unpack_names(noise)) <= len(noise) // 2
    with contextlib.suppress(ProtocolError), np.errstate(all="ignore"):
        assert len(apply_difference(bytes(8), head + noise)) <= 8 + len(noise)


@seeded
@given(st.lists(st.text(max_size=20), max_size=5))
def test_names_survive_the_wire(names):
    assert unpack_names(pack_names(names)) == tuple(names)


def test_another_version_is_named():
    with pytest.raises(ProtocolError, match="version 1"):
        decode("ack", b"\x01" + bytes(8))


def test_a_blob_over_the_limit_is_refused_before_it_is_pulled():
    task = Task(kind=Kind.TRAIN, blobs={Role.MODEL: BlobName(MAX_BLOB + 1, bytes(16))})
    with pytest.raises(ProtocolError, match="limit"):
        decode("task", task.encode())


@pytest.mark.parametrize(("length", "chunk"), [(9 * 256, 256), (100, 255), (100, 65537), (0, 256)])
def test_a_pull_cannot_ask_for_a_flood(length, chunk):
    with pytest.raises(ProtocolError):
        decode("pull", Pull(bytes(16), 0, length, chunk).encode())


@pytest.mark.parametrize("name", ["", "a/b", "+", "#", "..", "a b", "a\n", "$SYS", "é", "x" * 65])
def test_a_name_that_would_change_a_topic_or_path_is_refused(name):
    with pytest.raises(EdgeflError, match="cannot be a device's id"):
        checked_name(name, "a device's id")
