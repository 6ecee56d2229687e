"""Makes the torch module that a job names."""

from edgefl.models.build import build_model
from edgefl.models.built_in import BUILT_IN

__all__ = ["BUILT_IN", "build_model"]
