"""`edgefl compare`: several strategies and seeds on one split, beside two controls."""

from edgefl.comparison.running import compare
from edgefl.comparison.table import Comparison

__all__ = ["Comparison", "compare"]
