"""Compiles torch modules to programs that train without torch. docs/internals/programs.md tells how."""

from edgefl.compiler.compile import compile_model
from edgefl.compiler.probed import raw_channels
from edgefl.compiler.standalone import standalone, standalone_layout
from edgefl.compiler.values import read_values, state_dict
