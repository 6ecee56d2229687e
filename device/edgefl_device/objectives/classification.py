"""Counting right answers. A classifier's program has no graph for it."""

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_device.data import Samples
from edgefl_device.objectives.base import Metrics, Outputs, Run, Sums
from edgefl_device.program import Program, Values
from edgefl_device.support.payloads import Floats, section_array, to_bytes

MOST_CONFUSED_CLASSES = 256  # beyond this no confusion matrix is kept


class Accuracy(Metrics):
    """The sums are `seen` and `correct`: for each class if detailed, else one of each. Predictions add
    `confusion`, with a row for each true class.
    """

    def sums(
        self, outputs: Outputs, program: Program, prototypes: Floats | None, values: Values, samples: Samples, run: Run
    ) -> tuple[Sums, float]:
        seen, correct = np.zeros((2, program.outputs), dtype=np.intp)
        sums, loss = {"seen": seen, "correct": correct}, 0.0
        if program.outputs <= MOST_CONFUSED_CLASSES:
            sums["confusion"] = np.zeros((program.outputs, program.outputs), dtype=np.intp)
        for targets, scores, features in outputs:
            labels = targets.argmax(axis=1)
            if prototypes is not None:
                scores = np.nan_to_num(2 * features @ prototypes.T - np.square(prototypes).sum(axis=1), nan=-1e30)
            shifted = scores.astype(np.float64) - scores.max(axis=1, keepdims=True)
            loss += float((np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]).sum())
            seen += np.bincount(labels, minlength=len(seen))
            chosen = scores.argmax(axis=1)
            correct += np.bincount(labels[chosen == labels], minlength=len(seen))
            if "confusion" in sums:
                np.add.at(sums["confusion"], (labels, chosen), 1)
        return sums, loss / max(int(seen.sum()), 1)

    def sections(self, sums: Sums, *, detailed: bool, predictions: bool) -> dict[Section, bytes]:
        if not detailed:
            return {Section.CORRECT: to_bytes([sums["correct"].sum()], "<u4")}
        counts = {Section.CORRECT: sums["correct"], Section.LABEL_COUNTS: sums["seen"]}
        if predictions and "confusion" in sums:
            cells = np.nonzero(sums["confusion"])
            counts[Section.PREDICTIONS] = np.column_stack([*cells, sums["confusion"][cells]])
        return {section: to_bytes(numbers, "<u4") for section, numbers in counts.items()}

    def read(self, reply: Reply, program: Program, *, detailed: bool) -> Sums:
        seen = read_label_counts(reply, program.outputs) if detailed else np.array([reply.samples])
        correct = section_array(reply, Section.CORRECT, seen.shape, "<u4")
        if (correct > seen).any():
            raise ProtocolError("it claims more correct answers than samples")
        sums = {"seen": seen, "correct": correct}
        if detailed and Section.PREDICTIONS in reply.sections and program.outputs <= MOST_CONFUSED_CLASSES:
            sums["confusion"] = _read_confusion(reply, seen, correct)
        return sums

    def most_bytes(self, program: Program) -> int:
        return 8 * program.outputs + 12 * min(program.outputs, MOST_CONFUSED_CLASSES) ** 2


def _read_confusion(reply: Reply, seen: NDArray[np.int64], correct: NDArray[np.int64]) -> NDArray[np.int64]:
    cells = section_array(reply, Section.PREDICTIONS, (len(reply.sections[Section.PREDICTIONS]) // 12, 3), "<u4")
    if (cells[:, :2] >= len(seen)).any():
        raise ProtocolError("its confusion matrix names a class that the model lacks")
    confusion = np.zeros((len(seen), len(seen)), np.int64)
    confusion[cells[:, 0], cells[:, 1]] = cells[:, 2]
    if (confusion.sum(axis=1) != seen).any() or (confusion.diagonal() != correct).any():
        raise ProtocolError("its confusion matrix does not add up to its counts")
    return confusion


def read_label_counts(reply: Reply, classes: int) -> NDArray[np.int64]:
    counts = section_array(reply, Section.LABEL_COUNTS, (classes,), "<u4")
    if counts.sum() != reply.samples:
        raise ProtocolError("its label counts do not add up to its sample count")
    return counts
