"""`edgefl.serve` and `edgefl.join` on a made-up broker, with a made-up clock.

Each party is a thread, but only one runs at a time: it gives way whenever it would wait for the network. So a pause is
a party that gets no turns, and a seed gives one order of events.
"""

import logging
import math
import threading
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

from paho.mqtt.client import topic_matches_sub

from edgefl.fleet.mqtt import MqttTransport
from edgefl_broker.mqtt.link import Connected, Disconnected, Received
from edgefl_device.agent.loop import Agent

TICK = 0.05
_running = threading.local()


class _Killed(BaseException):
    pass


class Party:
    """`ended` is None while it runs, then empty for success, or else its error."""

    def __init__(self, world, function):
        self.ended, self.said, self.paused, self._signal = None, "", False, None
        self._world, self._turn = world, threading.Semaphore(0)
        threading.Thread(target=self._live, args=(function,), daemon=True).start()

    def kill(self):
        self._end(_Killed)

    def stop(self):
        self._end(KeyboardInterrupt)

    def pause(self):
        self.paused = True

    def resume(self):
        self.paused = False

    def step(self):
        if self.ended is None and not self.paused:
            self._turn.release()
            self._world.turn.acquire()

    def give_way(self):
        if self._signal is not _Killed:
            self._world.turn.release()
            self._turn.acquire()
        if signal := self._signal:
            self._signal = signal if signal is _Killed else None
            raise signal

    @property
    def dead(self):
        return self._signal is _Killed

    def _end(self, signal):
        self._signal, self.paused = signal, False
        while self.ended is None:
            self._world.wait(TICK)

    def _live(self, function):
        _running.party = self
        self._turn.acquire()
        try:
            function()
            self.ended = ""
        except BaseException as error:
            self.ended = f"{type(error).__name__}: {error}"
        self._world.turn.release()


class _Link:
    """As a real one, it is pushed off by another with its client id, and dials again."""

    max_rate, problem = 0.0, None

    def __init__(self, world, access, client_id, subscriptions, max_rate=None, patient=False):
        self._world, self._id, self._party = world, client_id, _running.party
        self.required, self.optional, self.inbox, self._resting_until = set(subscriptions), set(), [], 0.0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.rest(math.inf)

    @property
    def resting(self):
        return self._world.now < self._resting_until

    @property
    def _online(self):
        return self._world.clients.get(self._id) is self

    def rest(self, seconds):
        self._resting_until = self._world.now + seconds
        if self._online:
            del self._world.clients[self._id]
            self.inbox.append(Disconnected())

    def listen(self, topics):
        self.optional = set(topics)

    def publish(self, topic, payload):
        for link in self._world.clients.values() if self._online and not self._party.dead else ():
            if topic in link.optional or any(topic_matches_sub(one, topic) for one in link.required):
                link.inbox.append(Received(topic, payload))

    def poll(self, timeout):
        self._party.give_way()
        if not self._online and not self.resting:
            if other := self._world.clients.get(self._id):
                other.rest(3 * TICK)
            self._world.clients[self._id] = self
            self.inbox.append(Connected())
        events, self.inbox = self.inbox, []
        return events

    def wake(self):
        pass

    def ignore(self, prefixes):
        pass


class _Transport(MqttTransport):
    def __init__(self, world, *arguments):
        super().__init__(*arguments)
        self._world = world

    def start(self):
        pass

    def now(self):
        return self._world.now

    def pause(self, seconds):
        self._wait(None)
        return True

    def wait_until(self, moment):
        self._wait(None)

    def _wait(self, timeout):
        self._turn(self._link.poll(0))


class AtOnce(Executor):
    def submit(self, work):
        future = Future()
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        return future


class _Scribe(logging.Handler):
    def emit(self, record):
        if party := getattr(_running, "party", None):
            party.said += record.getMessage() + "\n"


class World:
    url = "mqtt://127.0.0.1:1"  # never dialled

    def __init__(self):
        self.now, self.clients, self.parties, self.turn = 1.0, {}, [], threading.Semaphore(0)

    def start(self, function):
        self.parties.append(party := Party(self, function))
        return party

    def wait(self, seconds):
        for _ in range(math.ceil(seconds / TICK)):
            self.now += TICK
            self.parties = [party for party in self.parties if party.ended is None]
            for party in self.parties:
                party.step()


@contextmanager
def made_up_world():
    world, log, scribe = World(), logging.getLogger("edgefl"), _Scribe()
    stand_ins = {
        "edgefl.coordinator.broker.Link": partial(_Link, world),
        "edgefl.coordinator.broker.MqttTransport": partial(_Transport, world),
        "edgefl.commands.join.Link": partial(_Link, world),
        "edgefl.commands.join.Agent": partial(Agent, clock=lambda: world.now, background=AtOnce()),
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeHandler, scribe)
        log.setLevel(logging.INFO)
        log.addHandler(scribe)
        try:
            yield world
        finally:
            for party in list(world.parties):
                party.kill()
