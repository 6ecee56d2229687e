"""The named arrays of a MATLAB, .npy or .npz file."""

import math
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.faults import DamagedError
from edgefl_device.data.formats.npz import ONE_HEADER_AT_A_TIME, read_arrays
from edgefl_device.data.settings import ReaderSettings

LONE = "signal"  # the name of one that is alone in its file

Variables = dict[str, NDArray[Any]]


def read_variables(path: Path, settings: ReaderSettings) -> Variables:
    settings.check_size(path, path.stat().st_size)
    read = {".mat": _read_matlab, ".npy": _read_npy, ".npz": read_arrays}[path.suffix.lower()]
    return {name: array.squeeze() for name, array in read(path, settings).items()}


def _read_npy(path: Path, _: ReaderSettings) -> Variables:
    try:
        with ONE_HEADER_AT_A_TIME:
            mapped = np.lib.format.open_memmap(path, mode="r")  # its header cannot ask for more than is there
        array = np.array(mapped)
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError) as error:
        raise DamagedError(f"{path} is cut short, or holds no plain array of numbers") from error
    return {name: array[name] for name in array.dtype.names} if array.dtype.names else {LONE: array}


def _read_matlab(path: Path, settings: ReaderSettings) -> Variables:
    try:
        from scipy import io
    except ModuleNotFoundError as error:
        raise EdgeflError(
            f"{path} is a MATLAB file, which needs SciPy. Install edgefl with its [matlab] extra: in a checkout, "
            'pip install ".[matlab]".'
        ) from error
    faults = io.matlab.MatReadError, zlib.error, OSError, ValueError, TypeError, LookupError, ArithmeticError, NameError
    with path.open("rb") as file:
        try:
            settings.check_size(path, sum(4 * math.prod(shape) for _, shape, _ in io.whosmat(file)))
            stored = io.loadmat(file, simplify_cells=True)
        except NotImplementedError as error:
            raise EdgeflError(f"{path} is in MATLAB's format 7.3. Save it again there, with the option -v7.") from error
        except (*faults, MemoryError) as error:
            raise DamagedError(f"{path} is cut short, damaged or no MATLAB file") from error
    return {name: array for key, value in stored.items() if key[:2] != "__" for name, array in _leaves(key, value)}


def _leaves(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """The fields of structs and the cells of cell arrays, named as in "run.sensors.0"."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.ravel().tolist()
    if isinstance(value, list) and value and all(isinstance(each, str) for each in value):
        yield name, np.array(value)
    elif isinstance(value, Mapping | list):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{name}.{key}", inner)
    else:
        yield name, np.asarray(value)
