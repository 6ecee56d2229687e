"""The outbox and its way to a broker, on a made-up link and clock."""

import random
import shutil
import sqlite3

import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.link import Connected, Delivered, Disconnected, Refused
from edgefl_device.agent.publisher import Publisher
from edgefl_device.storage.outbox import Outbox


class Broker:
    """Also the link to it. It acknowledges a message one turn before it passes that on."""

    def __init__(self):
        self.now, self.problem, self.forbids = 0.0, None, False
        self.events, self.sent, self.queued, self.passed_on = [Connected()], [], [], []

    @property
    def room(self):
        return 0 if self.problem else 5 - len(self.sent)

    def deliver(self, topic, payload, token):
        self.sent.append((token, payload))
        return True

    def poll(self, timeout):
        events, self.events = self.events, []
        return events

    def turn(self):
        self.events += [
            Refused(token, "not authorized") if self.forbids else Delivered(token) for token, _ in self.sent
        ]
        self.passed_on += self.queued
        self.now, self.queued, self.sent = self.now + 1, [payload for _, payload in self.sent if not self.forbids], []

    def kill(self):
        self.events, self.sent, self.queued = [*self.events, Disconnected(), Connected()], [], []

    def publisher(self, outbox):
        self.events, self.sent = [Connected()], []
        return Publisher(self, "alarms", outbox, lambda: self.now)

    def run(self, publisher, turns):
        for _ in range(turns):
            publisher.advance(0)
            self.turn()


def as_after_a_kill(outbox, folder, copy):
    """What is on the disk now, whatever the process had yet to write."""
    shutil.copytree(folder, copy)
    outbox.close()
    return Outbox(copy / "outbox")


@pytest.mark.parametrize("seed", range(3))
def test_no_alarm_is_lost_to_kills_of_the_broker_or_the_publisher(tmp_path, seed):
    chance, broker, folder = random.Random(seed), Broker(), tmp_path / "first"
    folder.mkdir()
    publisher = broker.publisher(outbox := Outbox(folder / "outbox"))
    for number in range(150):
        outbox.add(b"%d" % number, alarm=number % 3 == 0)
        publisher.advance(0)
        outbox.save()
        if (draw := chance.random()) < 0.15:
            broker.kill()
        elif draw < 0.25:
            outbox = as_after_a_kill(outbox, folder, folder := tmp_path / str(number))
            publisher = broker.publisher(outbox)
        elif draw < 0.9:
            broker.turn()
    broker.run(publisher, 60)
    assert set(map(int, broker.passed_on)) >= set(range(0, 150, 3)) and not publisher.waiting
    outbox.add(b"later", alarm=False)
    broker.run(publisher, 2)
    assert not len(outbox)


def test_a_clean_exit_leaves_only_what_the_broker_has_not_taken(tmp_path):
    broker, outbox = Broker(), Outbox(tmp_path / "outbox")
    publisher = broker.publisher(outbox)
    outbox.add(b"taken", alarm=True)
    broker.run(publisher, 2)
    outbox.add(b"not yet", alarm=True)
    publisher.finish()
    outbox.close()
    assert [entry.payload for entry in Outbox(tmp_path / "outbox").after(0, 9)] == [b"not yet"]


def test_what_is_refused_is_reported_and_sent_once_it_is_allowed():
    broker, outbox = Broker(), Outbox(None)
    publisher, broker.forbids = broker.publisher(outbox), True
    for number in range(8):
        outbox.add(b"%d" % number, alarm=False)
    broker.run(publisher, 25)
    assert "not authorized" in publisher.problem and publisher.waiting == 8
    broker.forbids = False
    broker.run(publisher, 15)
    assert (list(map(int, broker.passed_on)), publisher.problem) == (list(range(8)), None)


def test_a_full_outbox_drops_alarms_last_and_counts_what_it_drops():
    outbox = Outbox(None, most=4)
    for number in range(10):
        outbox.add(b"%d" % number, alarm=number in (0, 3))
    assert ([int(entry.payload) for entry in outbox.after(0, 9)], outbox.dropped) == ([0, 3, 8, 9], 6)


def test_what_is_taken_at_once_is_never_written(tmp_path):
    outbox = Outbox(tmp_path / "outbox")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for number in range(1, 100):
        outbox.add(b"normal", alarm=False)
        outbox.remove(number)
        outbox.save()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_outbox_in_use_or_of_a_later_format_is_refused(tmp_path):
    first = Outbox(tmp_path / "outbox")
    with pytest.raises(EdgeflError, match="Another process"):
        Outbox(tmp_path / "outbox")
    first.close()
    later = sqlite3.connect(tmp_path / "outbox")
    later.execute("PRAGMA user_version=2")
    later.close()
    with pytest.raises(EdgeflError, match="has format 2"):
        Outbox(tmp_path / "outbox")
