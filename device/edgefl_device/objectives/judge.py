"""How a finished model's answers compare with what the data itself says, for `predict`."""

import numpy as np

from edgefl_device.support.payloads import Floats
from edgefl_device.support.traits import TRAITS


def judge(kind: str, outputs: Floats, targets: Floats) -> str:
    """One line, or none if no target is known. Both arrays have a row for each sample; unknown targets are NaN."""
    known = ~np.isnan(targets)
    if not known.any():
        return ""
    outputs, targets = outputs[known].astype(np.float64), targets[known]
    if not TRAITS[kind].needs_threshold:
        errors = np.abs(outputs - targets)
        rmse, count = np.sqrt(np.square(errors).mean()), known.any(axis=1).sum()
        return f"RMSE {rmse:.4g}, MAE {errors.mean():.4g} ({count:,} samples with a target)"
    alarms, faults = outputs > 1, targets > 0.5
    found = f"{(alarms & faults).sum():,} of {faults.sum():,} anomalies found"
    false = f"{(alarms & ~faults).sum():,} false alarms in {(~faults).sum():,} normal samples"
    if not faults.any():
        return false
    return f"F1 {2 * (alarms & faults).sum() / (alarms.sum() + faults.sum()):.3f}: {found}, {false}"
