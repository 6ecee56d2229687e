"""A compiled model, and the bytes of its ONNX files."""

from edgefl_device.program.compiled import ANOMALY, CLASSIFIER, MAX_VALUES, Mask, Program, Slot, Values, lay_out
