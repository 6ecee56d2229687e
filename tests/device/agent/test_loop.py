"""Nothing that arrives ends a device that stays."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from edgefl_broker.mqtt.link import Received
from edgefl_broker.protocol.messages import Ack, Beacon, Chunk, Hello, IdClaim, Offer, Pull, Status, Welcome, decode
from edgefl_broker.protocol.tasks import BlobName, Kind, Option, Role, Task
from edgefl_device.agent.loop import Agent
from edgefl_device.agent.worker import Worker
from edgefl_device.data import ReaderSettings, from_arrays
from edgefl_device.engines.runtime import Runtime
from edgefl_device.storage.blobs import DiskBlobStore
from tests.support.world import AtOnce

SETTINGS = ReaderSettings().to_json()
BLOBS = [b"", b"x", bytes(36), bytes(72), b"\x08\0\0\0\x02\0\0\0" + bytes(6), b"\x01\0\0\0\xff\xff\xff\xff", bytes(8)]


class Harness:
    """Plays a coordinator that answers every pull, and says whatever else it is given."""

    def __init__(self, folder):
        self.now, self.inbox, self.sent = 0.0, [], []
        link = SimpleNamespace(poll=self.poll, publish=self.publish, max_rate=0, problem=None, resting=False)
        link.listen = link.rest = link.wake = lambda *_: None
        samples = from_arrays(np.arange(20.0).reshape(10, 2), np.arange(10) % 2)
        worker = Worker(lambda _: samples, fresh=False, overrides=(), folder=folder, runtime=Runtime())
        options = {"clock": lambda: self.now, "background": AtOnce()}
        self.agent = Agent(link, DiskBlobStore(folder / "blobs"), worker, Hello(), "j", "a", None, **options)

    def poll(self, _):
        events, self.inbox = self.inbox, []
        return events

    def publish(self, topic, payload):
        self.sent.append(message := decode(topic.rpartition("/")[2], payload))
        for blob in BLOBS if isinstance(message, Pull) else ():
            if BlobName.of(blob).digest == message.digest:
                self.inbox.append(Received("edgefl/j/down/a/chunk", Chunk(message.digest, 0, blob).encode()))

    def say(self, message, damage=bytes):
        self.inbox.append(Received(f"edgefl/j/down/a/{message.KIND}", damage(message.encode())))
        for _ in range(10):
            self.now += 0.2
            self.agent.turn(0)


@pytest.mark.parametrize("seed", range(3))
def test_after_any_nonsense_it_still_does_a_task(seed, tmp_path):
    chance, harness = random.Random(seed), Harness(tmp_path)

    def flipped(payload):
        at = chance.randrange(len(payload))
        return payload[:at] + chance.randbytes(1) + payload[at + 1 :]

    for number in range(1, 300):
        session = 1 + number // 10
        if number % 10 == 1:
            harness.say(Welcome(status=Status.RUNNING, session=session, run=1, heartbeat=1, text=SETTINGS))
        blobs = {role: BlobName.of(chance.choice(BLOBS)) for role in chance.sample(list(Role), chance.randrange(7))}
        options = Option(chance.randrange(512))
        task = Task(
            kind=chance.choice(list(Kind)), options=options, round=number, id=session << 32 | number, blobs=blobs
        )
        text = chance.choice(["", "[]", "{", '{"window": -1}', '{"window": "x"}', SETTINGS])
        welcome = Welcome(status=chance.choice(list(Status)), session=session, run=1, heartbeat=1, text=text)
        others = [welcome, IdClaim(number, True), Beacon(), Ack(number), Offer(1, 1, bytes(16)), Hello()]
        harness.say(task if chance.random() < 0.85 else chance.choice(others), chance.choice([bytes, bytes, flipped]))
    assert len({message.task for message in harness.sent if isinstance(message, Offer)}) > 50
    harness.now += 10**6
    harness.say(Beacon())
    harness.say(Welcome(status=Status.RUNNING, session=999, run=2, heartbeat=1, text=SETTINGS))
    harness.say(Task(kind=Kind.DESCRIBE, id=999 << 32 | 1))
    assert 999 << 32 | 1 in {message.task for message in harness.sent if isinstance(message, Offer)}


def test_a_coordinator_of_another_version_is_named_once(tmp_path, caplog):
    harness = Harness(tmp_path)
    for _ in range(3):
        harness.say(Welcome(status=Status.RUNNING, session=1, run=1, heartbeat=1, text=SETTINGS, version=1))
    assert caplog.text.count("the device speaks protocol version 2, and the coordinator 1") == len(caplog.records) == 1
