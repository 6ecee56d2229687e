"""A real device's main loop: it joins the link, the protocol and the worker."""

import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.mqtt.link import Connected, Link, Received
from edgefl_broker.protocol.messages import Hello, Status, Welcome, decode
from edgefl_broker.protocol.session import Session
from edgefl_broker.protocol.tasks import Task
from edgefl_broker.protocol.topics import device_and_kind, topic
from edgefl_broker.protocol.wire import printable
from edgefl_device.blob_store import DiskBlobStore
from edgefl_device.worker import Worker

log = logging.getLogger("edgefl")

_POLL = 0.1
_REMINDER_SECONDS = 15.0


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
    ) -> None:
        self._link, self._store, self._worker = link, store, worker
        self._job, self._device, self._patience = job, device, patience
        self._session = Session(hello, store, time.monotonic())
        self._thread = ThreadPoolExecutor(1, "edgefl-worker")
        self._pending: deque[tuple[Future[Any], Callable[[Any], None]]] = deque()
        self._over = False
        self._run: int | None = None
        self._reminded = 0.0

    def run(self) -> None:
        """Take part until the job is over."""
        try:
            while not self._over:
                self._turn()
        finally:
            self._over = True
            self._thread.shutdown(wait=False, cancel_futures=True)

    def _turn(self) -> None:
        session = self._session
        for event in self._link.poll(_POLL):
            if isinstance(event, Connected):
                session.connected(time.monotonic())
            elif isinstance(event, Received):
                try:
                    session.receive(decode(device_and_kind(event.topic)[1], event.payload), time.monotonic())
                except ProtocolError as error:
                    log.warning("Ignoring a message from the coordinator: %s", error)
        while self._pending and self._pending[0][0].done():
            future, then = self._pending.popleft()
            then(future.result())
        session.tick(time.monotonic())
        for message in session.outbox:
            self._link.publish(topic(self._job, "up", self._device, message.KIND), message.encode())
        session.outbox.clear()
        for news in session.events:
            self._on_task(news) if isinstance(news, Task) else self._on_welcome(news)
        session.events.clear()
        self._mind_silence(time.monotonic())

    def _on_task(self, task: Task) -> None:
        blobs = self._store.load(task)
        self._in_background(
            lambda: self._worker.perform(task, blobs, lambda: self._session.task_id == task.id and not self._over),
            lambda reply: self._session.finish(task.id, reply),
        )

    def _on_welcome(self, welcome: Welcome) -> None:
        if welcome.status is Status.RUNNING:
            log.info('Joined the job "%s" as %s', self._job, self._device)
            if self._run not in (None, welcome.run):
                self._store.reopen()
            self._run = welcome.run
            self._in_background(
                lambda: self._worker.prepare(welcome.run, welcome.text),
                lambda _: self._session.ready(welcome.session, time.monotonic()),
            )
        elif welcome.status is Status.STOPPED:
            log.info("The coordinator was stopped; waiting for it to resume")
        elif welcome.status is Status.FINISHED:
            log.info("The job is finished%s", "" if self._patience is not None else "; waiting for the next")
            self._over = self._patience is not None
        else:
            what = "The job failed" if welcome.status is Status.FAILED else "The coordinator refused this device"
            problem = f"{what}: {printable(welcome.text, 2000)}"
            if self._patience is not None:
                raise EdgeflError(problem)
            log.warning("%s. Waiting for the next job", problem)

    def _in_background(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        future = self._thread.submit(work)
        self._pending.append((future, then))
        future.add_done_callback(lambda _: self._link.wake())

    def _mind_silence(self, now: float) -> None:
        silence = now - self._session.last_heard
        expired = self._patience is not None and silence > self._patience
        if not expired and (silence < _REMINDER_SECONDS or now - self._reminded < max(_REMINDER_SECONDS, silence / 2)):
            return
        cause = self._link.problem or (
            f'check that `edgefl serve` is running the job "{self._job}" on this broker, '
            "and that the broker's access rules allow this device's topics"
        )
        if expired:
            raise EdgeflError(
                f"No word from the coordinator for {silence:.0f} s, so the job may be over: {cause}. "
                "--patience sets this wait, and --stay waits for ever."
            )
        self._reminded = now
        log.info("No word from the coordinator for %.0f s: %s", silence, cause)
