"""Attributes by which a module tells the compiler about itself."""

FROZEN = "edgefl_frozen"  # marks layers that have running statistics but no parameter to show that they are frozen
SCALES_ITSELF = "edgefl_scales_itself"  # marks a model that takes readings in their own units
FORMER_NAMES = "edgefl_former_names"  # a module's tensors by the names under which earlier runs hold them, transposed
