"""`edgefl join`: a device. It needs only the base install."""

import os
import secrets
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any

import filelock

from edgefl.commands.join.watching import Watcher
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import resolve_access
from edgefl_broker.mqtt.link import Link
from edgefl_broker.protocol.limits import DEFAULT_CHUNK, MAX_CHUNK, MIN_CHUNK, WEBSOCKET_CHUNK
from edgefl_broker.protocol.messages import Hello
from edgefl_broker.protocol.topics import checked_name, topic
from edgefl_device.agent.alarm_sender import AlarmSender
from edgefl_device.agent.loop import Agent
from edgefl_device.agent.worker import Worker
from edgefl_device.data import ReaderSettings, Samples, from_arrays, read_samples
from edgefl_device.data.bounds import keeping_out
from edgefl_device.data.live.feed import Feed
from edgefl_device.data.sources.topics import Topic, is_topic
from edgefl_device.engines.choice import native_target
from edgefl_device.engines.native.herding import NativeHerding
from edgefl_device.engines.runtime import Runtime
from edgefl_device.privacy import Demands, Guard
from edgefl_device.storage.alarms import AlarmBook
from edgefl_device.storage.blobs import DiskBlobStore
from edgefl_device.support.places import state_folder
from edgefl_device.support.process import installed_memory
from edgefl_device.support.sizes import parse_size

_LOCK_SECONDS = 1.0  # for a predecessor that is just ending
PathLike = str | os.PathLike[str]
Data = PathLike | Sequence[Any]  # a path, or (x, y), or (x, y, classes)


def join(
    *,
    job: str,
    data: Data | Callable[[], Data],
    id: str | None = None,
    broker: str | None = None,
    credentials: PathLike | None = None,
    state: PathLike | None = None,
    overrides: Sequence[str] = (),
    model: str | None = None,
    memory: str | int | None = None,
    threads: int = 1,
    provider: str | None = None,
    engine: str | None = None,
    stay: bool = False,
    patience: float = 600.0,
    max_chunk: int | None = None,
    max_rate: float | None = None,
    client_id: str | None = None,
    labels: str | None = None,
    publish: str | None = None,
    share_alarms: bool = True,
    secure_aggregation: bool = False,
    min_group: int = 3,
    min_summed: int = 10,
    epsilon: float | None = None,
    delta: float = 1e-5,
    trust_peers: bool = False,
    ledger: PathLike | None = None,
) -> Path | None:
    """Train as one device of a job until it is over, and return the final model's file, if it arrived.

    `data` is a file or folder, which is followed as it grows; a topic, "mqtt://HOST/TOPIC", whose `labels` may come on
    another; arrays `(x, y)`; or a function that returns arrays or a path, called before each round.
    `memory`, such as "256MB", limits the resident memory of the whole process.
    It scores its live data, and sends a detector's alarms, or else each result, to the topic `publish`. In an endless
    job the coordinator hears of alarms too, unless `share_alarms` is false.
    With `secure_aggregation` or `epsilon`, the device refuses a job that would protect it less.
    """
    access = resolve_access(broker, None if credentials is None else Path(credentials))
    if not (device := id or access.username):
        raise EdgeflError("This device has no name. Give --id ID, or --credentials DIR.")
    checked_name(device, "a device's id")
    checked_name(job, "a job's name")
    open_data = _data_opener(data, labels, ReaderSettings().overridden(overrides).keep, f"{device}@{job}")
    results = None if publish is None else _results_topic(publish, data)
    chunk = max_chunk or (WEBSOCKET_CHUNK if access.address.websocket else DEFAULT_CHUNK)
    if not MIN_CHUNK <= chunk <= MAX_CHUNK:
        raise EdgeflError(f"--max-chunk is {chunk}, but must be from {MIN_CHUNK} to {MAX_CHUNK} bytes.")
    if threads < 1:
        raise EdgeflError(f"--threads is {threads}, but must be 1 or more.")
    limit = None if memory is None else parse_size(memory)
    demands = Demands(secure_aggregation, min_group, epsilon, delta, trust_peers, min_summed)
    hello = Hello(boot=secrets.randbits(32), max_chunk=chunk, memory=limit or installed_memory(), model=model or "")
    runtime = Runtime(threads=threads, provider=provider, engine=engine, memory=limit)

    with ExitStack() as stack:
        folder = Path(state) if state is not None else _default_state(job, device, stack)
        stack.enter_context(keeping_out(data, folder, credentials, ledger))
        guard = Guard(folder, demands, ledger=ledger, device=device)
        try:
            stack.enter_context(_alone_in(folder))
            read = stack.enter_context(open_data(folder))
            if isinstance(read, Feed) and (target := native_target(engine, provider, limit)):
                read.herding = NativeHerding(target)
            book = stack.enter_context(closing(AlarmBook(folder / "alarms.sqlite")))
            worker = Worker(
                read,
                fresh=callable(data),
                overrides=overrides,
                folder=folder,
                runtime=runtime,
                memory=limit,
                guard=guard,
                book=book,
            )
            if isinstance(read, Feed) and read.twin:
                how = str(data), overrides, read.twin, book, results, lambda: worker.watches
                stack.enter_context(Watcher(device, folder, *how).running())
            store = DiskBlobStore(folder / "blobs")
            subscription = topic(job, "down", device, "+")
            link = Link(access, client_id or f"{device}@{job}", [subscription], max_rate=max_rate, patient=stay)
            who, alarms = (hello, job, device, None if stay else patience), AlarmSender(book) if share_alarms else None
            Agent(stack.enter_context(link), store, worker, *who, alarms=alarms).run()
        except OSError as error:
            raise EdgeflError(
                f"Cannot keep state in {folder}: {error.strerror}. Mend that, or give --state."
            ) from error
    return folder / "model.onnx" if (folder / "model.onnx").exists() else None


def _results_topic(publish: str, data: object) -> Topic:
    topic = Topic.parse(publish)
    if not isinstance(data, str | os.PathLike):
        raise EdgeflError("--publish needs live data: a file, a folder or a topic.")
    if topic.has_wildcard:
        raise EdgeflError(f'Nothing can be published to "{topic.name}", which has a wildcard. Name one topic.')
    if is_topic(data) and Topic.parse(str(data)).covers(topic):
        raise EdgeflError("--publish names the topic of the readings, where each result would pass for one.")
    return topic


def _alone_in(folder: Path) -> AbstractContextManager[object]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / ".lock").acquire(timeout=_LOCK_SECONDS)
    except filelock.Timeout:
        raise EdgeflError(
            f"Another `edgefl join` is using {folder}, and each would overwrite the other's model. Stop it, or give "
            "this one its own --id and --state."
        ) from None


def _data_opener(
    data: Data | Callable[[], Data], labels: str | None, keep: int, session: str
) -> Callable[[Path], AbstractContextManager[Feed | Callable[[ReaderSettings], Samples]]]:
    """Check what was given. The result takes the state folder."""
    if is_topic(data):
        from edgefl_device.data.live.topic_watch import recorded_feed

        readings, intervals = Topic.parse(str(data)), None if labels is None else Topic.parse(labels)
        if intervals and intervals.has_wildcard:
            raise EdgeflError(f'--labels names "{intervals.name}", which has a wildcard. Name one topic.')
        if intervals and (intervals.name == readings.name or readings.covers(intervals)):
            raise EdgeflError("--labels names a topic of the readings. Give the labels a topic of their own.")
        if intervals and intervals.client_id and intervals.client_id == readings.client_id:
            raise EdgeflError("--labels has the client id of --data, so each would push the other off the broker.")
        return lambda folder: recorded_feed(readings, intervals, folder, keep, session)
    if labels is not None:
        raise EdgeflError("--labels is for data from a topic. For a file, name a file of intervals in data.labels.")
    if isinstance(data, str | os.PathLike):
        from edgefl_device.data.live.file_watch import file_feed

        if not (path := Path(data)).exists():
            raise EdgeflError(f"{data} does not exist. Give --data a file or folder on this device, or a topic.")

        def opened(folder: Path) -> AbstractContextManager[Feed]:
            feed = file_feed(path, state=folder)
            feed.twin = lambda state: file_feed(path, labelled=False, state=state)
            return closing(feed)

        return opened

    def read(settings: ReaderSettings) -> Samples:
        source = data() if callable(data) else data
        if isinstance(source, str | os.PathLike):
            return read_samples(Path(source), settings)
        return from_arrays(*source, settings=settings)

    return lambda _: nullcontext(read)


def state_home(*names: str) -> Path | None:
    """The folder for state when none is given, if this account can write there."""
    try:
        folder = state_folder().expanduser().joinpath(*names)
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return None
    return folder


def _default_state(job: str, device: str, stack: ExitStack) -> Path:
    if folder := state_home(job, device):
        return folder
    log.warning("There is no writable home folder, so state and the final model will not be kept. Give --state.")
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="edgefl-")))
