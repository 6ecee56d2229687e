"""What runs on a device. Internal: users reach it through `edgefl.join`."""

import os

# ONNX Runtime reads this when it is first imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
