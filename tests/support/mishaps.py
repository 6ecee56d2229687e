"""Simulated devices that misbehave."""

from collections import defaultdict
from dataclasses import replace

from edgefl.simulation.transport import SimulatedTransport
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind


def tamper(monkeypatch, change):
    """`change(device, task, reply)` gives the reply that arrives, or None. Returns each device's tasks, as they go."""
    collect, tasks = SimulatedTransport._collect, defaultdict(list)

    def changed(transport, one):
        tasks[one.order.device].append(task := one.order.task)
        reply = change(one.order.device, task, Reply.decode(collect(transport, one)))
        return reply and reply.encode()

    monkeypatch.setattr(SimulatedTransport, "_collect", changed)
    return tasks


def broken(reply, reason="[Errno 30] Read-only file system", remarks=Remark.OWN_FAULT):
    return replace(reply, remarks=remarks, sections={Section.ERROR: reason.encode()})


def rounds_trained(tasks):
    return [task.round for task in tasks if task.kind is Kind.TRAIN]
