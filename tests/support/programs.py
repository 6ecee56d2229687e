import os
import shutil

import pytest


def require(program):
    """The path of a system program. Without it the test skips and says which."""
    path = shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin")
    if path is None:
        pytest.skip(f"needs the system program {program}")
    return path
