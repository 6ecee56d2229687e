"""A job as C for a microcontroller, and what that C costs there."""

from edgefl.platforms.firmware.library import write_firmware
from edgefl.platforms.firmware.measure import Footprint, measure_firmware
