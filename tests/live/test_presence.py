"""Devices that come, go, double and misbehave, on both brokers. The coordinator is a bare hub."""

import io
import itertools
import logging
from contextlib import ExitStack

import numpy as np
import pytest

import edgefl
from edgefl.fleet.mqtt import MqttTransport
from edgefl.fleet.transport import new_session
from edgefl_broker.admin.embedded import embedded_broker
from edgefl_broker.admin.mosquitto import add_devices, init_broker
from edgefl_broker.mqtt.access import Access, resolve_access
from edgefl_broker.mqtt.link import Link
from edgefl_broker.protocol.hub import Hub
from edgefl_broker.protocol.messages import Hello, Presence, Status
from edgefl_broker.protocol.orders import Order
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.spool import Spool
from edgefl_broker.protocol.tasks import BlobName, Kind, Role, Task
from edgefl_device.agent import loop as agent_module
from edgefl_device.agent.loop import Agent
from edgefl_device.agent.worker import Worker
from edgefl_device.data import ReaderSettings, from_arrays, read_samples
from edgefl_device.engines.runtime import Runtime
from edgefl_device.storage.blobs import DiskBlobStore
from tests.support.brokers import Mosquitto, MosquittoProcess, free_ports
from tests.support.fleets import in_thread, until
from tests.support.network import noise

DATA = (np.arange(20.0).reshape(10, 2), np.arange(10) % 2)


class Site:
    def __init__(self, stack, folder, access):
        self.stack, self.folder, self.access, self.numbers = stack, folder, access, itertools.count(1)
        self.serve()

    def serve(self):
        link = self.stack.enter_context(Link(self.access("coordinator"), "coordinator", ["edgefl/j/up/+/+"]))
        limits = {"heartbeat": 1, "max_devices": 10, "max_chunk": 65536}
        settings, spool = ReaderSettings().to_json(), Spool(io.BytesIO())
        self.hub = Hub(session=new_session(), run=1, settings=settings, spool=spool, **limits)
        self.link, self.transport = link, MqttTransport(link, self.hub, "j")
        self.transport.start()
        self.stack.callback(self.transport.close, Status.STOPPED, 0)

    def stay(self, device, read=lambda settings: from_arrays(*DATA)):
        """A device under --stay. Setting its `over` is a kill."""
        boot = next(self.numbers)
        link = Link(self.access(device), f"{device}@j", [f"edgefl/j/down/{device}/+"])
        worker = Worker(read, fresh=False, overrides=(), folder=self.folder / str(boot), runtime=Runtime())
        agent = Agent(link, DiskBlobStore(self.folder / f"{boot}/blobs"), worker, Hello(boot=boot), "j", device, None)
        agent.boot, agent.link, agent.ended = boot, link, in_thread(agent.run)
        agent.ended.add_done_callback(lambda _: link.close())
        self.stack.callback(setattr, agent, "over", True)
        return agent

    def present(self, device, agent):
        def holder():
            return getattr(self.transport.present().get(device), "boot", None)

        until(lambda: holder() == agent._session._hello.boot or agent.ended.done())
        assert not agent.ended.done(), agent.ended.exception()
        return agent

    def give(self, *devices, blob=b""):
        blobs = {Role.CONTROL: BlobName.of(blob)} if blob else {}
        tasks = [Task(kind=Kind.DESCRIBE, id=self.hub.session << 32 | next(self.numbers), blobs=blobs) for _ in devices]
        loaders = {name.digest: lambda: blob for name in blobs.values()}
        self.transport.submit([Order(*pair, loaders, 10_000) for pair in zip(devices, tasks, strict=True)], 1000)
        return [task.id for task in tasks]

    def ask(self, device, blob=b""):
        """On a loaded machine a device may miss its heartbeats, and is then asked again."""
        while (reply := next(self.transport.take(self.give(device, blob=blob)))[1]) is None:
            until(lambda: device in self.transport.present())
        return Reply.decode(reply)


@pytest.fixture(scope="module", params=["mosquitto", "embedded"])
def url(request, tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) if request.param == "mosquitto" else embedded_broker() as broker:
        yield getattr(broker, "url", broker)


@pytest.fixture
def site(url, tmp_path):
    with ExitStack() as stack:
        yield Site(stack, tmp_path, lambda _: Access(url))


one_broker = pytest.mark.parametrize("url", ["mosquitto"], indirect=True)


@pytest.mark.parametrize("client_id", [None, "another"])
def test_a_second_device_under_one_id_is_told_and_the_first_goes_on(site, url, client_id):
    first = site.present("pump-2", site.stay("pump-2"))
    with pytest.raises(edgefl.EdgeflError, match=r'Another device is already in the job "j" as pump-2'):
        edgefl.join(broker=url, job="j", id="pump-2", data=(DATA[0][:4], DATA[1][:4]), client_id=client_id, patience=60)
    site.present("pump-2", first)
    assert site.ask("pump-2").samples == 10
    assert "a second device" in site.transport.glance().remarks["pump-2"]


def test_a_second_device_that_stays_keeps_off_the_broker_and_takes_over_when_the_first_is_gone(site, monkeypatch):
    monkeypatch.setattr(agent_module, "_FIRST_RETURN", 1.0)
    first = site.present("pump-2", site.stay("pump-2"))
    second = site.stay("pump-2")
    until(lambda: second.link.resting)
    first.over = True
    site.present("pump-2", second)


def test_a_device_that_restarts_while_the_coordinator_is_paused_lives_and_rejoins(site):
    before = site.present("a", site.stay("a"))
    with site.transport._changed:  # the hub's thread stands still, and hellos pile up
        until(lambda: site.link._inbox._events)
        before.over = True
        before.ended.result(20)
        piled, after = len(site.link._inbox._events), site.stay("a")
        until(lambda: len(site.link._inbox._events) > piled)
    site.present("a", after)
    assert site.ask("a").samples == 10


def test_a_stopped_coordinator_is_waited_for_and_a_stopped_device_is_not(site, caplog):
    caplog.set_level(logging.INFO, "edgefl")
    device = site.present("a", site.stay("a"))
    site.transport.close(Status.STOPPED, 30)
    site.link.close()
    until(lambda: "The coordinator was stopped" in caplog.text)
    site.serve()
    site.present("a", device)

    def interrupt(_):
        raise KeyboardInterrupt

    device._on_task = interrupt
    assert [reply for _, reply in site.transport.take(site.give("a"))] == [None]
    assert site.transport.glance().absent == {"a": "it has left: it was stopped"}


@one_broker
def test_a_device_that_stays_outlives_a_bad_row_and_its_reason_is_shown(site, tmp_path):
    rows = ["temp,label", *(f"{number},{'ab'[number % 2]}" for number in range(20))]
    (log := tmp_path / "log.csv").write_text("\n".join([*rows, "oops,a", "3,b\n"]))
    device = site.stay("a", lambda settings: read_samples(log, settings))
    until(lambda: "cannot use its data; its own log says why" in site.transport.glance().unready.get("a", ""))
    log.write_text("\n".join(rows) + "\n")
    site.present("a", device)
    assert site.ask("a").samples == 20


@one_broker
def test_a_device_that_cannot_store_a_blob_says_so_and_recovers(site, tmp_path):
    device = site.present("a", site.stay("a"))
    (blobs := tmp_path / f"{device.boot}/blobs").rmdir()
    blobs.touch()
    reply = site.ask("a", b"blob")
    assert (b"cannot store" in bytes(reply.sections[Section.ERROR]), Remark.OWN_FAULT in reply.remarks) == (True, True)
    blobs.unlink()
    assert site.ask("a", b"blob").samples == 10


@one_broker
def test_a_hello_loop_is_named_and_the_healthy_go_on(site, url, caplog):
    site.present("healthy", site.stay("healthy"))
    with Link(Access(url), "loop", []) as loop:
        while "loop" not in site.transport.glance().absent:
            for _ in range(100):
                loop.publish("edgefl/j/up/loop/hello", Hello(presence=Presence.READY).encode())
        assert site.ask("healthy").samples == 10
    assert "loop: it sends hellos in a loop" in caplog.text
    assert "healthy" not in caplog.text


@pytest.mark.parametrize("version", [1, 2])
def test_a_broker_folder_broadcasts_unless_its_rules_are_of_version_1(tmp_path, version):
    [port], names, model = free_ports(1), ["a", "b", "c"], noise(400_000)
    folder = init_broker(tmp_path / "broker", ["127.0.0.1"], port=port, websocket_port=None, bind="127.0.0.1")
    add_devices(folder.path, names)
    if version == 1:
        folder.acl.write_text(folder.acl.read_text().replace("pattern read edgefl/+/down/_all/+\n", ""))
    with MosquittoProcess(folder.config, [port], tmp_path / "log"), ExitStack() as stack:
        site = Site(stack, tmp_path, lambda login: resolve_access(None, folder.credentials(login)))
        for name in names:
            site.present(name, site.stay(name))
        until(
            lambda: version == 1 or all(Presence.LISTENS in one.presence for one in site.transport.present().values())
        )
        assert [Reply.decode(reply).samples for _, reply in site.transport.take(site.give(*names, blob=model))] == [
            10
        ] * 3
        traffic = site.transport.take_traffic()
    assert traffic.down == pytest.approx(3 * len(model), rel=0.02)
    assert traffic.sent >= traffic.down if version == 1 else traffic.sent < 0.7 * traffic.down
