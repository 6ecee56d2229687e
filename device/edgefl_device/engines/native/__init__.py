"""Trains and runs a program's list of layers on kernels that are compiled for it (docs/reference/engines.md)."""

from edgefl_device.engines.native import source as source  # notes at once which source is loaded
