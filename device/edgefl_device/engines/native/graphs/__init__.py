"""The graphs of frozen programs, on one kernel that serves them all. So a new program needs no compiling."""

from edgefl_device.engines.native.graphs.runner import GraphRunner, passes
