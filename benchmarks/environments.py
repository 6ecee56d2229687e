"""Peers run from pinned versions, each in an environment of its own."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path


def peer_python(name: str, requirements: Path) -> Path:
    """The environment's interpreter. It is installed on first use."""
    key = hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgefl", f"{name.lower()}-{key}")
    python, installed = home / "bin/python", home / "installed"
    if not installed.exists():
        print(f"Installing {name} in {home}", file=sys.stderr)
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "-r", requirements]
        subprocess.run(install, stdout=sys.stderr, check=True)
        installed.touch()
    return python
