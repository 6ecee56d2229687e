"""Device ids, each valid both in a topic and as a file name."""

import re
import unicodedata
from collections.abc import Iterable

TEST_NAME, SHARED_NAME = "test", "shared"  # `edgefl split` writes these beside the devices' files
_LONGEST = 56  # of the 64 characters that an id may have, the rest tell equal names apart


def numbered_ids(count: int) -> list[str]:
    width = len(str(count - 1))
    return [f"device-{number:0{width}}" for number in range(count)]


def ids_from_names(names: Iterable[str]) -> list[str]:
    """Ids as close to the names as may be, and distinct even on a file system that ignores case."""
    taken = {TEST_NAME, SHARED_NAME}
    ids = []
    for number, name in enumerate(names):
        unaccented = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", unaccented).strip("_.-")[:_LONGEST] or f"device-{number}"
        device, copy = stem, 1
        while device.lower() in taken:
            copy += 1
            device = f"{stem}-{copy}"
        taken.add(device.lower())
        ids.append(device)
    return ids
