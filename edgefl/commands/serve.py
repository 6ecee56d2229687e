"""`edgefl serve`: the coordinator of a real fleet."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edgefl.coordinator.folder import RunFolder, open_run
from edgefl.coordinator.plan import Plan
from edgefl.coordinator.rounds import Coordinator
from edgefl.coordinator.status import StatusWriter
from edgefl.fleet.carrier import new_session
from edgefl.fleet.mqtt import MqttCarrier
from edgefl.job import Job, JobSource, load_job
from edgefl.runs.result import Result
from edgefl.strategies.registry import build_strategy
from edgefl.targets.web.page import Page, embedded_websocket_port, page_served, phones_broker
from edgefl_broker.admin.embedded import embedded_broker
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import Access, resolve_access
from edgefl_broker.mqtt.link import Link
from edgefl_broker.protocol.abilities import Ability
from edgefl_broker.protocol.hub import Hub
from edgefl_broker.protocol.limits import MAX_CHUNK, MAX_TEXT, WEBSOCKET_CHUNK
from edgefl_broker.protocol.messages import Status
from edgefl_broker.protocol.spool import Spool
from edgefl_broker.protocol.topics import topic
from edgefl_device.data import read_samples

log = logging.getLogger("edgefl")

_FAREWELL_SECONDS = {Status.FINISHED: 5.0, Status.FAILED: 1.5, Status.STOPPED: 0.5}


def serve(
    job: JobSource | Job,
    *,
    out: str | os.PathLike[str],
    broker: str | None = None,
    credentials: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    port: int = 1883,
    max_rate: float | None = None,
    page: Page | None = None,
) -> Result:
    """Coordinate a job until its last round. Called again on the same `out`, it resumes.

    With neither `broker` nor `credentials`, it starts its own broker on 127.0.0.1 at `port`.
    With `page`, it also serves the page that makes a phone a device.
    """
    from edgefl.runs.report import write_report

    plan = _plan(load_job(job, overrides))
    with ExitStack() as stack:
        folder = stack.enter_context(open_run(out, plan, mode="serve"))
        login, websocket = None if credentials is None else Path(credentials), None
        if broker is None and login is None:
            embedded = stack.enter_context(embedded_broker(port, embedded_websocket_port(page)))
            broker, websocket = embedded, embedded.websocket
        access = resolve_access(broker, login)
        if page:
            stack.enter_context(page_served(page, plan.job.name, phones_broker(page, websocket or access.url, login)))
        log.info('Serving the job "%s" on %s', plan.job.name, access.address)
        carrier = stack.enter_context(_carrier(plan, folder, access, max_rate))
        with StatusWriter(folder, carrier, plan.job.name) as status:
            summary = Coordinator(plan, folder, carrier, status).run()
    write_report(folder.path)
    return Result._of(folder.path, summary)


def _plan(job: Job) -> Plan:
    strategy, reader = build_strategy(job), job.data.reader()
    test = read_samples(job.data.test, reader, part="test") if job.data.test else None
    shared = strategy.shared_set()
    return Plan(job, strategy, test, shared.read(reader) if shared else None)


@contextmanager
def _carrier(plan: Plan, folder: RunFolder, access: Access, max_rate: float | None) -> Iterator[MqttCarrier]:
    job, settings = plan.job, plan.reader.to_json()
    if len(settings) > MAX_TEXT:
        raise EdgeflError(f"[data] takes {len(settings):,} bytes, and the limit is {MAX_TEXT:,}. Name fewer columns.")
    client_id = f"coordinator-{secrets.token_hex(4)}"
    with (
        tempfile.TemporaryFile(dir=folder.path) as spool,
        Link(access, client_id, [topic(job.name, "up", "+", "+")], max_rate=max_rate) as link,
    ):
        hub = Hub(
            session=new_session(),
            run=folder.run,
            settings=settings,
            spool=Spool(spool),
            heartbeat=job.fleet.heartbeat,
            max_devices=job.fleet.max_devices,
            max_chunk=WEBSOCKET_CHUNK if access.address.websocket else MAX_CHUNK,
        )
        if folder.checkpoint:
            hub.expect({device: Ability(member.abilities) for device, member in folder.checkpoint.members.items()})
        carrier, status, reason = MqttCarrier(link, hub, job.name), Status.STOPPED, ""
        try:
            yield carrier
            status = Status.FINISHED
        except OSError:  # such as a full disk: the run can resume, so the devices should stay
            raise
        except Exception as error:
            status, reason = Status.FAILED, str(error)
            raise
        finally:
            carrier.close(status, reason, _FAREWELL_SECONDS[status])
