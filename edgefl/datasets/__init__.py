"""What a simulation trains on: a data set by name, a folder of official files, or the user's own data."""

from edgefl.datasets.named import NAMES
from edgefl.datasets.source import load_source

__all__ = ["NAMES", "load_source"]
