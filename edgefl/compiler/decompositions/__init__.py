"""Operators written in terms of those that have lowering rules. Importing a module here registers its own."""

from edgefl.compiler.decompositions import basics, lookups, norms, resampling
from edgefl.compiler.decompositions.registry import decomposition
