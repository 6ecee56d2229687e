"""Measuring a model by its program's own metrics graph, whatever the objective."""

import numpy as np

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_device.data import Samples
from edgefl_device.objectives.base import Metrics, Outputs, Run, Sums
from edgefl_device.program import ANOMALY, Program, Values
from edgefl_device.support.payloads import Floats, section, section_array, to_array, to_bytes

_MOST_ROWS, _MOST_ROW_VALUES = 300, 6000


class GraphMetrics(Metrics):
    """The sums are `totals`, the graph's, and `samples`. An anomaly detector adds its `threshold`.

    Predictions add `rows`: for a few samples, the position, the targets and the scores. The last two do not add up.
    """

    def sums(
        self, outputs: Outputs, program: Program, prototypes: Floats | None, values: Values, samples: Samples, run: Run
    ) -> tuple[Sums, float]:
        given = {f"constant{index}": slot.view(values.constants) for index, slot in enumerate(program.given_constants)}
        totals, done, picked = np.zeros(program.metrics), 0, _Rows(program, len(samples))
        for targets, scores, _ in outputs:
            x = samples.batch(slice(done, done + len(scores)))
            totals += run(program, {"x": x, "targets": targets, "scores": scores, **given})
            picked.offer(done, targets, scores)
            done += len(scores)
        sums = {"totals": totals, "samples": np.array(done), "rows": picked.rows}
        if threshold := program.constant("<threshold>"):
            sums["threshold"] = threshold.view(values.constants).astype(np.float64)
        return sums, float(totals[0]) / max(done, 1)

    def sections(self, sums: Sums, *, detailed: bool, predictions: bool) -> dict[Section, bytes]:
        sections = {Section.METRICS: to_bytes(np.concatenate([sums["totals"], sums.get("threshold", [])]), "<f8")}
        return sections | ({Section.PREDICTIONS: to_bytes(sums["rows"])} if predictions else {})

    def read(self, reply: Reply, program: Program, *, detailed: bool) -> Sums:
        numbers = section_array(reply, Section.METRICS, (program.metrics + (program.loss == ANOMALY),), "<f8")
        if (numbers[1:] < 0).any():  # a user's own loss, which comes first, may be
            raise ProtocolError("one of its counts, errors or its threshold is negative")
        sums = {"totals": numbers[: program.metrics], "samples": np.array(reply.samples)}
        if program.loss == ANOMALY:
            sums["threshold"] = numbers[program.metrics :]
        if Section.PREDICTIONS in reply.sections:
            width = 1 + 2 * program.outputs
            with section(reply, Section.PREDICTIONS) as data:
                sums["rows"] = to_array(data, (len(data) // (4 * width), width))
        return sums

    def most_bytes(self, program: Program) -> int:
        return 8 * (program.metrics + 1) + 4 * max(_MOST_ROW_VALUES, 1 + 2 * program.outputs)


class _Rows:
    """One sample of each equal stretch: its first or, so that no alarm is lost, that with the top anomaly score."""

    def __init__(self, program: Program, count: int) -> None:
        width = 1 + 2 * program.outputs
        self.rows = np.full((min(count, _MOST_ROWS, max(1, _MOST_ROW_VALUES // width)), width), np.nan, np.float32)
        self._count, self._highest = count, program.loss == ANOMALY

    def offer(self, start: int, targets: Floats, scores: Floats) -> None:
        positions = start + np.arange(len(scores))
        stretches = positions * len(self.rows) // self._count
        firsts = np.flatnonzero(np.diff(stretches, prepend=-1))
        for first, end in zip(firsts, [*firsts[1:], len(scores)], strict=True):
            best = first + scores[first:end, 0].argmax() if self._highest else first
            row = self.rows[stretches[first]]
            if np.isnan(row[0]) or (self._highest and scores[best, 0] > row[-1]):
                row[:] = [positions[best], *targets[best], *scores[best]]
