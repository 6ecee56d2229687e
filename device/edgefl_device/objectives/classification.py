"""Counting right answers. Programs of format 1 carry no graph for it."""

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_device.objectives.base import Metrics, Outputs, Sums
from edgefl_device.payloads import Floats, section_array, to_bytes
from edgefl_device.program import Program


class Accuracy(Metrics):
    """The sums are `seen` and `correct`: for each class if detailed, else one of each."""

    def sums(self, outputs: Outputs, program: Program, prototypes: Floats | None) -> tuple[Sums, float]:
        seen, correct = np.zeros((2, program.outputs), dtype=np.intp)
        loss = 0.0
        for targets, scores, features in outputs:
            labels = targets.argmax(axis=1)
            if prototypes is not None:
                scores = np.nan_to_num(2 * features @ prototypes.T - np.square(prototypes).sum(axis=1), nan=-1e30)
            shifted = scores.astype(np.float64) - scores.max(axis=1, keepdims=True)
            loss += float((np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]).sum())
            seen += np.bincount(labels, minlength=len(seen))
            correct += np.bincount(labels[scores.argmax(axis=1) == labels], minlength=len(seen))
        return {"seen": seen, "correct": correct}, loss / max(int(seen.sum()), 1)

    def sections(self, sums: Sums, *, detailed: bool) -> dict[Section, bytes]:
        if not detailed:
            return {Section.CORRECT: to_bytes([sums["correct"].sum()], "<u4")}
        return {Section.CORRECT: to_bytes(sums["correct"], "<u4"), Section.LABEL_COUNTS: to_bytes(sums["seen"], "<u4")}

    def read(self, reply: Reply, program: Program, *, detailed: bool) -> Sums:
        seen = read_label_counts(reply, program.outputs) if detailed else np.array([reply.samples])
        correct = section_array(reply, Section.CORRECT, seen.shape, "<u4")
        if (correct > seen).any():
            raise ProtocolError("it claims more correct answers than samples")
        return {"seen": seen, "correct": correct}

    def most_bytes(self, program: Program) -> int:
        return 8 * program.outputs


def read_label_counts(reply: Reply, classes: int) -> NDArray[np.int64]:
    counts = section_array(reply, Section.LABEL_COUNTS, (classes,), "<u4")
    if counts.sum() != reply.samples:
        raise ProtocolError("its label counts do not add up to its sample count")
    return counts
