"""Where edgefl keeps things when it is given no folder."""

import os
from pathlib import Path

from platformdirs import user_cache_dir
from platformdirs.unix import Unix


def cache_folder() -> Path:
    """For what can be made or fetched again: programs, machine code, data sets and the phone page."""
    return Path(os.path.expanduser(os.environ.get("EDGEFL_CACHE") or user_cache_dir("edgefl")))  # noqa: PTH111


def state_folder() -> Path:
    """The same on every system, since devices' state and privacy ledgers lie there."""
    return Unix("edgefl").user_state_path
