"""Which source this process runs. Machine code fits only the source that planned it, which an upgrade replaces."""

import hashlib
from pathlib import Path

from edgefl_kernels import training

KERNELS = Path(training.__file__).parent


def digest(*folders: Path) -> str:
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


def on_disk() -> str:
    return digest(KERNELS, Path(__file__).parent)


LOADED = on_disk()  # as the engine is imported
