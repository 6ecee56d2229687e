"""A Jetson's onnxruntime-gpu holds a device to NumPy 1.26. `make test-numpy1` runs on it; this covers every line."""

import re
from pathlib import Path

import edgefl_broker
import edgefl_device
import edgefl_kernels

_NEW = (
    "acos acosh asin asinh astype atan atan2 atanh bitwise_count bitwise_invert bitwise_left_shift bitwise_right_shift "
    "bool concat cumulative_prod cumulative_sum dtypes.StringDType isdtype linalg.matrix_norm linalg.outer "
    "linalg.svdvals linalg.trace linalg.vecdot linalg.vector_norm long matrix_transpose matvec permute_dims pow "
    "strings trapezoid unique_all unique_counts unique_inverse unique_values unstack vecdot vecmat"
)
_USE = re.compile(rf"\bnp\.({'|'.join(map(re.escape, _NEW.split()))})\b|\.mT\b|\b(stable|sorted)=(True|False)\b")


def test_a_device_uses_nothing_that_came_with_numpy_2():
    assert _USE.search("np.bitwise_count(x)") and not _USE.search("np.bool_, np.power, np.concatenate")
    files = [
        path
        for package in (edgefl_broker, edgefl_device, edgefl_kernels)
        for path in Path(package.__path__[0]).rglob("*.py")
    ]
    assert len(files) > 100
    assert [(path.name, use[0]) for path in files for use in _USE.finditer(path.read_text())] == []
