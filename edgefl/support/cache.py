"""Where edgefl keeps what it can make or fetch again: programs, data sets and the phone page."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("EDGEFL_CACHE") or platformdirs.user_cache_dir("edgefl")).expanduser()
