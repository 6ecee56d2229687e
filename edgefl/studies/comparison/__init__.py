"""`edgefl compare`: several strategies and seeds on one split, beside two controls."""

from edgefl.studies.comparison.running import compare
from edgefl.studies.comparison.table import Comparison
