"""Makes the torch module that a job names."""

from edgefl.compiler.models.build import build_model
from edgefl.compiler.models.built_in import BUILT_IN
