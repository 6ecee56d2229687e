"""The ONNX form of each ATen operator. Importing a module here registers its rules."""

from edgefl.compiler.rules import arithmetic, convolution, cpu, indexing, products, reductions
from edgefl.compiler.rules.registry import CPU_RULES, RULES, Result, Rule
