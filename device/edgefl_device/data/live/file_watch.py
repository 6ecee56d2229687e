"""A file or folder, read once and then watched for what is added."""

from functools import partial
from pathlib import Path

from edgefl_device.data.faults import noting
from edgefl_device.data.folders import chosen_part
from edgefl_device.data.live.feed import Feed
from edgefl_device.data.live.folder_watch import FolderWatch
from edgefl_device.data.live.log_watch import LogWatch
from edgefl_device.data.live.watch import Watch
from edgefl_device.data.settings import ReaderSettings


def file_feed(path: Path, *, labelled: bool = True, state: Path | None = None) -> Feed:
    return Feed(str(path), partial(_watch, path, labelled), state=state)


def _watch(root: Path, labelled: bool, settings: ReaderSettings) -> Watch:
    with noting(aloud=False):
        source = chosen_part(root, "train")
    return (FolderWatch if source.is_dir() else LogWatch)(root, source, settings, labelled=labelled)
