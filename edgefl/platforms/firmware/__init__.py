"""A job as C for a microcontroller, and what that C costs on a Cortex-M4F."""

from edgefl.platforms.firmware.library import write_firmware
from edgefl.platforms.firmware.measure import Footprint, measure_firmware
