"""Values and users' text as C source."""

import math
import string
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

C_TYPES: dict[np.dtype[Any], str] = {
    np.dtype(np.float32): "float",
    np.dtype(np.int64): "int64_t",
    np.dtype(np.bool_): "bool",
}

# Left out: the quote, the backslash, "?" for trigraphs, and what could end a comment or act in a format.
_PLAIN = frozenset((string.ascii_letters + string.digits + " _-+.,:;()[]<>=").encode())


def c_string(text: str) -> str:
    """The text's UTF-8 in ASCII. An octal escape ends after three digits, where a hexadecimal one would run on."""
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in text.encode()) + '"'


def c_float(value: float) -> str:
    if math.isfinite(value):
        return f"{value:.8e}f"  # nine digits tell any two float32 apart
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


def c_list(items: Iterable[object]) -> str:
    lines = textwrap.wrap(", ".join(map(str, items)) or "0", 116, break_on_hyphens=False)
    return f"{{{lines[0]}}}" if len(lines) == 1 and len(lines[0]) < 60 else "{\n    " + "\n    ".join(lines) + "\n}"


def c_array(values: NDArray[Any]) -> str:
    return c_list(map(c_float if values.dtype.kind == "f" else int, values.ravel().tolist()))
