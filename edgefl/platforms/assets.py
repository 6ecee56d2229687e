"""Where the C and TypeScript sources are."""

from pathlib import Path
from typing import Literal

import edgefl_device


def asset_folder(name: Literal["firmware", "web"]) -> Path:
    """A wheel has them inside edgefl_device, and a checkout beside it."""
    package = Path(edgefl_device.__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name
