"""A run's connection to its broker, from the first hello to the farewell."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from edgefl.coordinator.plan import Plan
from edgefl.coordinator.store.alarms import AlarmLog
from edgefl.coordinator.store.folder import RunFolder
from edgefl.fleet.mqtt import MqttTransport
from edgefl.fleet.transport import new_session
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import Access
from edgefl_broker.mqtt.link import Link
from edgefl_broker.protocol.capabilities import known
from edgefl_broker.protocol.hub import Hub
from edgefl_broker.protocol.limits import MAX_CHUNK, MAX_TEXT, WEBSOCKET_CHUNK
from edgefl_broker.protocol.messages import Status
from edgefl_broker.protocol.spool import Spool
from edgefl_broker.protocol.topics import topic
from edgefl_device.data.settings import ENDLESS, PRIVATE

_FAREWELL_SECONDS = {Status.FINISHED: 5.0, Status.FAILED: 1.5, Status.STOPPED: 0.5}


@contextmanager
def mqtt_transport(
    plan: Plan, folder: RunFolder, access: Access, max_rate: float | None, client_id: str | None = None
) -> Iterator[MqttTransport]:
    job, settings = plan.job, plan.reader.to_json()
    if job.privacy.epsilon is not None:
        settings = json.dumps(json.loads(settings) | {PRIVATE: True})
    if job.endless:
        settings = json.dumps(json.loads(settings) | {ENDLESS: True})
    if len(settings) > MAX_TEXT:
        raise EdgeflError(f"[data] takes {len(settings):,} bytes, and the limit is {MAX_TEXT:,}. Name fewer columns.")
    client_id = client_id or f"coordinator-{folder.run % 2**32:08x}"  # the same when the run resumes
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
            rate=link.max_rate,
        )
        if folder.checkpoint:
            hub.expect({device: known(member.capabilities) for device, member in folder.checkpoint.members.items()})
        transport, status = MqttTransport(link, hub, job.name), Status.STOPPED
        transport.alarms = AlarmLog(folder.path)
        transport.start()
        try:
            yield transport
            status = Status.FINISHED
        except OSError:  # such as a full disk: the run can resume, so the devices should stay
            raise
        except Exception:  # its words may be about any device, so none hears them
            status = Status.FAILED
            raise
        finally:
            last_round = folder.checkpoint.round if folder.checkpoint and status is Status.FINISHED else None
            transport.close(status, _FAREWELL_SECONDS[status], last_round)
