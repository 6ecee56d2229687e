"""What a device makes of a frozen model that has been solved, whatever its objective."""

from dataclasses import astuple

from edgefl_broker.protocol.replies import Section
from edgefl_device.program import ANOMALY, Values
from edgefl_device.support.payloads import to_bytes
from edgefl_device.tasks.assignment import Assignment
from edgefl_device.tasks.own_detector import OwnDetector
from edgefl_device.tasks.own_model import OwnModel


def to_judge(work: Assignment) -> tuple[Values, dict[Section, bytes]]:
    """Values that have not learnt from the validation part, and what the device's own fits show."""
    if work.program.loss == ANOMALY:
        detector = OwnDetector(work, judged=True)
        values, comparison = detector.values(), detector.compared()
        sections = {Section.BLOCK_THRESHOLDS: to_bytes(detector.fleet_thresholds(), "<f8")}
    else:
        model = OwnModel(work)
        values, comparison, sections = model.validated, model.compared(), {}
    return values, sections | ({Section.COMPARISON: to_bytes(astuple(comparison), "<f8")} if comparison else {})


def own_values(work: Assignment) -> Values:
    """Those of the model that it is to keep."""
    work.confined()
    if work.program.loss == ANOMALY:
        return OwnDetector(work, judged=False).values()
    multiple = work.task.config.weight_decay
    return OwnModel(work).corrected(multiple) if multiple else work.values
