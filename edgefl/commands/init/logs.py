"""Made-up logs of four pumps, for a new job to run on until it has real ones."""

import io

import numpy as np

_PUMPS, _ROWS = 4, 1500
_FAULTS = slice(1280, 1330), slice(1420, 1460)


def pump_logs(*, faults: bool) -> dict[str, bytes]:
    """A CSV file for each. With `faults`, a bearing rattles twice near the end, and a column says when."""
    random, minutes, logs = np.random.default_rng(0), np.arange(_ROWS), {}
    for pump in range(1, _PUMPS + 1):
        period, phase = random.uniform(50, 70), random.uniform(0, 2 * np.pi)
        load = 0.6 + 0.3 * np.sin(2 * np.pi * minutes / period + phase) + random.normal(0, 0.02, _ROWS)
        warmth = np.convolve(np.pad(load, (19, 0), "edge"), np.ones(20) / 20, "valid")
        columns = {
            "time": 60.0 * minutes,
            "flow": 40 * load + random.normal(0, 0.3, _ROWS),
            "vibration": 1 + load**2 + random.normal(0, 0.03, _ROWS),
            "temperature": 35 + pump + 30 * warmth + random.normal(0, 0.1, _ROWS),
            "power": 2 + 9 * load**3 + random.normal(0, 0.05, _ROWS),
        }
        if faults:
            columns["fault"] = np.zeros(_ROWS)
            for rows in _FAULTS:
                columns["fault"][rows] = 1
                columns["vibration"][rows] += random.uniform(0.3, 1.0, rows.stop - rows.start)
        text = io.BytesIO()
        np.savetxt(text, np.column_stack(list(columns.values())), "%.5g", ",", header=",".join(columns), comments="")
        logs[f"pump-{pump}.csv"] = text.getvalue()
    return logs
