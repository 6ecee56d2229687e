"""A device's side of secure aggregation and differential privacy. docs/privacy.md says what they guarantee."""

from edgefl_device.privacy.demands import Demands
from edgefl_device.privacy.guard import Guard, perform_simulated
