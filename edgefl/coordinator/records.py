"""What a run folder says about rounds and devices. docs/runs.md lists the fields."""

from collections.abc import Sequence

from edgefl.coordinator.evaluation import Measure
from edgefl.coordinator.plan import Plan
from edgefl.coordinator.status import finite, readings
from edgefl.fleet.dispatch import Receipt
from edgefl.fleet.schema import Schema
from edgefl.runs.records import Record
from edgefl.strategies import Outcome
from edgefl_broker.protocol.orders import Traffic

_TOTALS = ("bytes_up", "bytes_down", "bytes_resent", "bytes_heartbeat", "seconds")


def metrics_line(
    round_: int, outcome: Outcome, measure: Measure, receipts: Sequence[Receipt], traffic: Traffic, seconds: float
) -> Record:
    replies = {one.device: one.reply for one in receipts if one.trained and one.reply and not one.rejected}.values()
    samples = sum(reply.samples for reply in replies)
    return {
        "round": round_,
        "accuracy": measure.accuracy,
        "accuracy_kind": "global" if outcome.assigned is None else "personal",
        "loss": finite(sum(reply.loss * reply.samples for reply in replies) / samples) if samples else None,
        "devices": len(replies),
        "bytes_up": traffic.up,
        "bytes_down": traffic.down,
        "bytes_resent": traffic.resent,
        "bytes_heartbeat": traffic.heartbeat,
        "seconds": round(seconds, 4),
        "class_accuracy": measure.by_class,
        "worst_accuracy": min(measure.by_device.values(), default=None),
        "phase": outcome.phase,
    }


def device_lines(round_: int, receipts: Sequence[Receipt]) -> list[Record]:
    """One line for each device that trained, or whose reply of any kind was rejected."""
    lines: dict[str, Record] = {}
    for one in receipts:
        if one.trained or (one.rejected and one.device not in lines):
            work = dict.fromkeys(("samples", "steps", "loss"))
            if one.reply and not one.rejected:
                work = {"samples": one.reply.samples, "steps": one.reply.steps, "loss": finite(one.reply.loss)}
            lines[one.device] = {"round": round_, "device": one.device} | work | readings(one)
    return list(lines.values())


def summary_after(earlier: Record, line: Record, plan: Plan, measure: Measure, details: Record) -> Record:
    return {
        "name": plan.job.name,
        "strategy": plan.job.strategy.name.rpartition(":")[2],
        "accuracy": line["accuracy"],
        "accuracy_kind": line["accuracy_kind"],
        "accuracy_source": measure.source,
        "rounds": line["round"],
        **{key: round(earlier.get(key, 0) + line[key], 4) for key in _TOTALS},
        "device_accuracy": measure.by_device,
        "device_accuracy_source": measure.by_device_source,
        "details": earlier.get("details", {}) | details,
    }


def fleet_record(earlier: Record, schema: Schema, census: dict[str, Record], plan: Plan) -> Record:
    regions, positions = (plan.regions.regions, plan.regions.positions) if plan.regions else ({}, {})
    mean, deviation = (schema.mean, schema.deviation) if schema.measured is None else schema.measured
    placed = {key: said | {"region": regions.get(key), "position": positions.get(key)} for key, said in census.items()}
    return {
        "classes": schema.classes,
        "channels": schema.columns or [f"channel {number}" for number in range(schema.shape[0])],
        "mean": mean.tolist(),
        "deviation": deviation.tolist(),
        "region_centres": plan.regions.region_centres if plan.regions else [],
        "devices": earlier.get("devices", {}) | placed,
    }
