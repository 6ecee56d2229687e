"""Federated learning for fleets of small devices whose data differ."""

import edgefl_device  # noqa: F401  (turns ONNX Runtime's telemetry off)
