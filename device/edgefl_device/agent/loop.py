"""A real device's main loop: it joins the link, the protocol and the worker."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError, ProtocolError, TellableError, VersionError
from edgefl_broker.mqtt.link import Connected, Link, Received
from edgefl_broker.protocol.messages import Hello, IdClaim, Label, Status, Welcome, decode
from edgefl_broker.protocol.session import Session
from edgefl_broker.protocol.tasks import Task
from edgefl_broker.protocol.topics import EVERYONE, device_and_kind, topic
from edgefl_broker.protocol.wire import VERSION, mismatch, printable
from edgefl_device.agent.alarm_sender import AlarmSender
from edgefl_device.agent.worker import Worker
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.live.feed import TooFewError
from edgefl_device.privacy.disclosure import without_words
from edgefl_device.storage.blobs import DiskBlobStore
from edgefl_device.tasks.failures import cause_of, failure, in_full

_POLL = 0.1
_NO_DATA = "no new data can come; its own log says why"
_REMINDER_SECONDS = 15.0
_LONGEST_REREAD = 30.0
_LOOK_SECONDS, _REST_AFTER_LOOKING = 1.0, 10  # a look for new data may take a tenth of the time
_FIRST_RETURN, _LONGEST_RETURN = 15.0, 600.0  # seconds until a device that stays tries again where it was sent away


class Agent:
    """With `patience` None the device stays for the next job and never gives up."""

    def __init__(
        self,
        link: Link,
        store: DiskBlobStore,
        worker: Worker,
        hello: Hello,
        job: str,
        device: str,
        patience: float | None,
        *,
        clock: Callable[[], float] = time.monotonic,
        background: Executor | None = None,
        alarms: AlarmSender | None = None,
    ) -> None:
        self.over, self._alarms = False, alarms
        self._link, self._store, self._worker, self._clock = link, store, worker, clock
        self._job, self._device, self._patience = job, device, patience
        self._session = Session(replace(hello, rate=link.max_rate), store, clock())
        self._background = background or ThreadPoolExecutor(1, "edgefl-worker")
        self._pending: deque[tuple[Future[Any], Callable[[Future[Any]], None]]] = deque()
        self._retry: tuple[float, Callable[[], None]] | None = None  # when, and what
        self._run: int | None = None
        self._reminded = self._complained = -math.inf
        self._return_after = _FIRST_RETURN
        self._unreadable = self._trouble = ""
        self._look_at = math.inf

    def run(self) -> None:
        """Take part until the job is over."""
        try:
            while not self.over:
                self.turn(_POLL)
        except BaseException as error:
            self.leave(self._tellable(error) if isinstance(error, Exception) else "it was stopped")
            raise
        finally:
            self.over = True
            self._background.shutdown(wait=False, cancel_futures=True)

    def leave(self, reason: str) -> None:
        self._session.leave(reason)
        self._send()

    def turn(self, timeout: float) -> None:
        """Handle what has happened, waiting that long at most for something to."""
        session = self._session
        for event in self._link.poll(timeout):
            if isinstance(event, Connected):
                session.connected(self._clock())
            elif isinstance(event, Received):
                try:
                    message = decode(device_and_kind(event.topic)[1], event.payload)
                    if self._alarms and isinstance(message, Label):
                        self._alarms.receive(message, self._clock())
                    session.receive(message, self._clock())
                except VersionError as error:
                    if not session.welcome and not self._retry:  # else it is meant for another device of this id
                        reason = mismatch(device=VERSION, coordinator=error.theirs)
                        self._sent_away(f"This device cannot join: {reason}.")
                except ProtocolError as error:
                    self._complain(f"Ignoring a message from the coordinator: {error}")
        while self._pending and self._pending[0][0].done():
            future, then = self._pending.popleft()
            then(future)
        if self._retry and self._clock() >= self._retry[0]:
            (_, action), self._retry = self._retry, None
            action()
        if self._clock() >= self._look_at and not self._pending and not session.task_id:
            self._look()
        session.compiling(self._worker.compiling, self._clock())
        try:
            session.tick(self._clock())
        except OSError as error:
            self._fail_task(f"it cannot store what it is sent: {error.strerror}", error.filename)
        except MemoryError:
            self._fail_task("it has too little memory for what it is sent")
        if self._alarms and session.welcome and session.welcome.status is Status.RUNNING and not self._worker.private:
            session.outbox += self._alarms.due(self._clock())
        self._send()
        events, session.events = session.events, []
        for news in events:
            if isinstance(news, Task):
                self._on_task(news)
            elif isinstance(news, IdClaim):
                self._on_claim()
            else:
                self._on_welcome(news)
        self._mind_silence(self._clock())

    def _send(self) -> None:
        self._link.listen({topic(self._job, "down", EVERYONE, level) for level in self._session.channels})
        for message in self._session.outbox:
            self._link.publish(topic(self._job, "up", self._device, message.KIND), message.encode())
        self._session.outbox.clear()

    def _on_task(self, task: Task) -> None:
        if (blobs := self._store.load(task)) is None:
            self._session.fetch_again()
            return
        if task.kind.contributes:
            self._return_after = _FIRST_RETURN
        self._in_background(
            lambda: self._worker.perform(task, blobs, lambda: self._session.task_id == task.id and not self.over),
            lambda done: self._session.finish(task.id, done.result()),
        )

    def _look(self) -> None:
        """Between tasks, so that a log is read before it is rotated away, and an endless job hears of new data."""
        started = self._clock()

        def then(looked: Future[str]) -> None:
            self._look_at = self._clock() + max(_LOOK_SECONDS, _REST_AFTER_LOOKING * (self._clock() - started))
            if error := looked.exception():
                self._complain(f"Cannot look for new data: {type(error).__name__}: {error}")
                return
            self._session.arrived(self._worker.arrived)
            if not self._retry:
                if (trouble := looked.result()) and trouble != self._trouble:
                    log.warning("%s", trouble)
                self._trouble = trouble
                self._session.unready(_NO_DATA if trouble and not self._worker.private else "", self._clock())

        self._in_background(self._worker.look, then)

    def _fail_task(self, problem: str, path: str | None = None) -> None:
        self._complain(f"This device has to sit out: {problem}{f' ({path})' if path else ''}")
        task = self._session.task_id
        self._session.finish(task, without_words(replace(failure(TellableError(problem)), task=task)).encode())

    def _on_welcome(self, welcome: Welcome) -> None:
        self._retry = None
        if welcome.status is Status.RUNNING:
            log.info('Joined the job "%s" as %s', self._job, self._device)
            if self._run not in (None, welcome.run):
                self._store.reopen()
            self._run = welcome.run
            self._prepare(welcome, 1.0)
        elif welcome.status is Status.STOPPED:
            log.info("The coordinator was stopped; waiting for it to resume")
        elif welcome.status is Status.FINISHED:
            self._in_background(lambda: self._worker.finish(welcome.run, welcome.round or None), self._on_finished)
        elif welcome.status is Status.FAILED:
            self._give_up("The job failed. The coordinator's log says why", "Waiting for the next job")
        else:
            self._sent_away(f"The coordinator refused this device: {printable(welcome.text, 2000)}")

    def _on_finished(self, checked: Future[None]) -> None:
        if error := checked.exception():
            self._give_up(str(error), "Waiting for the next job")
        else:
            log.info("The job is finished%s", "" if self._patience is not None else "; waiting for the next")
            self.over = self._patience is not None

    def _on_claim(self) -> None:
        if not self._link.resting:
            wait = self._sent_away(
                f'Another device is already in the job "{self._job}" as {self._device}. Give each its own --id, or '
                "its own credentials."
            )
            self._link.rest(wait)  # on the broker, it would keep pushing the other off
            self._session.start_over(self._clock())

    def _sent_away(self, problem: str) -> float:
        """Returns the seconds until a device that stays comes back, with its data read afresh."""

        def come_back() -> None:
            self._in_background(self._worker.forget, Future.result)
            self._session.start_over(self._clock())

        wait, self._return_after = self._return_after, min(2 * self._return_after, _LONGEST_RETURN)
        self._give_up(problem, f"Trying again in {wait:.0f} s")
        self._retry = self._clock() + wait, come_back
        return wait

    def _give_up(self, problem: str, otherwise: str) -> None:
        if self._patience is not None:
            raise EdgeflError(problem)
        log.warning("%s. %s", problem.rstrip("."), otherwise)

    def _prepare(self, welcome: Welcome, wait: float) -> None:
        def load() -> int | None:
            self._worker.prepare(welcome.run, welcome.text)
            return self._worker.arrived

        def then(loaded: Future[int | None]) -> None:
            current = self._session.welcome
            if not current or (current.session, current.status) != (welcome.session, Status.RUNNING):
                return
            if (error := loaded.exception()) is None:
                self._unreadable, self._look_at = "", self._clock() + _LOOK_SECONDS
                self._session.arrived(loaded.result())
                self._session.ready(welcome.session, self._clock())
                return
            if self._patience is not None and not isinstance(error, NoSamplesError):
                raise error
            problem = in_full(error)
            words = f"{problem.rstrip('.')}. Waiting, and reading again"
            level = logging.INFO if isinstance(error, TooFewError) else logging.WARNING
            if problem != self._unreadable and self._complain(words, level):
                self._unreadable = problem
            self._session.unready(self._tellable(error), self._clock())
            longer = 1.0 if isinstance(error, NoSamplesError) else min(2 * wait, _LONGEST_REREAD)
            self._retry = self._clock() + wait, lambda: self._prepare(welcome, longer)

        self._in_background(load, then)

    def _tellable(self, error: BaseException) -> str:
        return "it has a fault, which its own log names" if self._worker.private else cause_of(error)

    def _in_background(self, work: Callable[[], Any], then: Callable[[Future[Any]], None]) -> None:
        future = self._background.submit(work)
        self._pending.append((future, then))
        future.add_done_callback(lambda _: self._link.wake())

    def _complain(self, problem: str, level: int = logging.WARNING) -> bool:
        """For what may happen again and again. Returns whether it was logged."""
        if self._clock() - self._complained < _REMINDER_SECONDS:
            return False
        self._complained = self._clock()
        log.log(level, "%s", problem)
        return True

    def _mind_silence(self, now: float) -> None:
        welcome, silence = self._session.welcome, now - self._session.last_heard
        usual = max(_REMINDER_SECONDS, 2 * welcome.heartbeat if welcome else 0)
        expired = self._patience is not None and silence > self._patience
        if not expired and (silence < usual or now - self._reminded < max(usual, silence / 2) or self._link.resting):
            return
        cause = self._link.problem or (
            f'check that `edgefl serve` is running the job "{self._job}" on this broker, with the same '
            "version of edgefl, and that the broker's access rules allow this device's topics"
        )
        if dotted := next((name for name in (self._device, self._job) if "." in name and not welcome), None):
            cause += f'. RabbitMQ and NATS cannot carry the dot in "{dotted}": there, use a name without one'
        if expired:
            raise EdgeflError(
                f"No word from the coordinator for {silence:.0f} s, so the job may be over: {cause}. "
                "--patience sets this wait, and --stay waits for ever."
            )
        self._reminded = now
        log.info("No word from the coordinator for %.0f s: %s", silence, cause)
