"""`edgefl serve`: the coordinator of a real fleet."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgefl.coordinator.broker import mqtt_transport
from edgefl.coordinator.joining.enrolment import GradientsNeeded
from edgefl.coordinator.loop import Coordinator
from edgefl.coordinator.plan import Plan
from edgefl.coordinator.store.defaults import as_begun
from edgefl.coordinator.store.folder import open_run
from edgefl.coordinator.store.status import StatusWriter
from edgefl.job import Job, JobSource, load_job, with_network
from edgefl.platforms.web.news import job_news
from edgefl.platforms.web.page import Page, embedded_websocket_port, page_served, phones_broker
from edgefl.runs.result import Result
from edgefl.strategies.registry import build_strategy
from edgefl_broker import log
from edgefl_broker.admin.embedded import embedded_broker
from edgefl_broker.mqtt.access import resolve_access
from edgefl_device.data import read_samples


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
    client_id: str | None = None,
    metrics: int | None = None,
    metrics_bind: str = "127.0.0.1",
    on_round: Callable[[dict[str, Any]], object] | None = None,
) -> Result:
    """Coordinate a job until its last round. Called again on the same `out`, it resumes.

    With neither `broker` nor `credentials`, it starts its own broker on 127.0.0.1 at `port`.
    With `page`, it also serves the page that makes a phone a device. `metrics` is a port for Prometheus.
    `on_round` is given each round's line of metrics.jsonl, once that round has counted.
    """
    from edgefl.runs.report.page import try_report

    def run(job: Job) -> Result:
        plan = _plan(as_begun(job, Path(out)))
        with ExitStack() as stack:
            folder = stack.enter_context(open_run(out, plan, mode="serve"))
            plan = folder.plan
            login, url, embedded = None if credentials is None else Path(credentials), broker, None
            if broker is None and login is None:
                url = embedded = stack.enter_context(embedded_broker(port, embedded_websocket_port(page)))
            access = resolve_access(url, login)
            if page:
                phones = phones_broker(page, (embedded and embedded.websocket) or access.url, login)
                news = job_news(plan.job, folder.path, page)
                address = stack.enter_context(page_served(page, plan.job.name, phones, news))
                if embedded:
                    embedded.allow(address)
            log.info('Serving the job "%s" on %s', plan.job.name, access.address)
            transport = stack.enter_context(mqtt_transport(plan, folder, access, max_rate, client_id))
            with StatusWriter(folder, transport, plan.job.name) as status:
                callbacks = [on_round] if on_round else []
                if metrics is not None:
                    from edgefl.coordinator.prometheus import RunCollector, metrics_served

                    callbacks.insert(0, (collector := RunCollector(folder, status)).note)
                    bound = stack.enter_context(metrics_served(collector, metrics_bind, metrics))
                    log.info("Serving metrics on http://%s:%d/metrics", metrics_bind, bound)
                return Result._of(
                    folder.path, Coordinator(replace(plan, on_round=callbacks), folder, transport, status).run()
                )

    job = load_job(job, overrides)
    try:
        result = run(job)
    except GradientsNeeded as device:
        log.info("%s cannot compute frozen features, so the job trains a network", device)
        result = run(with_network(job))
    try_report(result.folder)
    return result


def _plan(job: Job) -> Plan:
    strategy, reader = build_strategy(job), job.reader()
    test = read_samples(job.data.test, reader, part="test") if job.data.test else None
    shared = strategy.shared_set()
    return Plan(job, strategy, test, shared.read(reader) if shared else None, notes=test.notes if test else ())
