"""What earlier releases wrote. Never regenerate a file in tests/stored: add one for each new format."""

import zipfile
from pathlib import Path

STORED = Path(__file__).parents[1] / "stored"


def unpacked(name, folder):
    with zipfile.ZipFile(STORED / f"{name}.zip") as archive:
        archive.extractall(folder)
    return folder
