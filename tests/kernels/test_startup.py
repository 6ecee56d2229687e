"""What a board meets when it starts. Each test runs a private copy of the package in a new process."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import edgefl_kernels

# Prints a result, and whether Numba had to compile for it.
USE_A_KERNEL = """
import edgefl_kernels
from numba.core.event import install_recorder
with install_recorder("numba:compile") as compiles:
    print(edgefl_kernels.weight_divergence([3], [2], [1])[0], "compiled" if compiles.buffer else "cached")
"""


@pytest.fixture
def package(tmp_path):
    source = Path(edgefl_kernels.__file__).parent
    return shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))


def run(package, code, home=None):
    environment = {"HOME": str(home or package.parent), "PYTHONPATH": str(package.parent)}
    return subprocess.check_output([sys.executable, "-W", "error", "-c", code], env=environment, text=True).strip()


def test_cache_truncated_by_a_power_cut_is_survived_and_mended(package):
    assert run(package, USE_A_KERNEL) == "0.5 compiled"
    for suffix, kept in (("nbi", 0), ("nbc", 0.5)):
        (damaged,) = package.glob(f"__pycache__/*.{suffix}")
        damaged.write_bytes(damaged.read_bytes()[: int(kept * damaged.stat().st_size)])
        assert run(package, USE_A_KERNEL) == "0.5 compiled"
    assert run(package, USE_A_KERNEL) == "0.5 cached"


def test_read_only_install_without_a_home_folder(package):
    # Files where the folders should be refuse every write, even root's.
    (package / "__pycache__").touch()
    assert run(package, USE_A_KERNEL, home=package / "__init__.py") == "0.5 compiled"
    assert not list(package.parent.rglob("*.nbi"))


def test_upgrade_of_a_helper_in_another_file_is_not_hidden_by_the_cache(package):
    run(package, USE_A_KERNEL)
    with (package / "_lanes.py").open("a") as source:
        source.write("# changed\n")
    assert run(package, USE_A_KERNEL) == "0.5 compiled"


def test_nothing_compiles_at_import(package):
    code = """
from numba.core.event import install_recorder
with install_recorder("numba:compile") as compiles:
    from edgefl_kernels import *
print(len(compiles.buffer))
"""
    assert run(package, code) == "0"


def test_quantizing_never_imports_numba(package):
    code = """
import sys
from edgefl_kernels import Quantized, dequantize, quantize
print(*dequantize(Quantized.from_bytes(quantize([7, -3], 4).to_bytes(), 4, 2)), "numba" in sys.modules)
"""
    assert run(package, code) == "7.0 -3.0 False"


def test_every_kernel_compiles_without_scipy(package):
    code = """
import sys
sys.modules["scipy"] = None
from edgefl_kernels import *
from edgefl_kernels import _compact
from edgefl_kernels._jit import Kernel
modules = [module for name, module in sys.modules.items() if name.startswith("edgefl_kernels.")]
kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Kernel)}
print(len([kernel.assembly() for kernel in kernels]))
"""
    assert int(run(package, code)) == sum(path.read_text().count("\n@kernel(") for path in package.glob("*.py"))


def test_unknown_name_is_an_attribute_error():
    assert not hasattr(edgefl_kernels, "quantise")
