"""How the devices' data differ, and what to try."""

from edgefl.skew.display import show_skew
from edgefl.skew.distances import Skew
from edgefl.skew.measure import measure_skew, read_skew

__all__ = ["Skew", "measure_skew", "read_skew", "show_skew"]
