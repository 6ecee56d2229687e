import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from edgefl.platforms.base import asset_folder
from edgefl.platforms.web.build import install, npm
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.replies import Reply
from tests.support.programs import require


@pytest.fixture(scope="session")
def workshop():
    """A copy of device/web with all its libraries, and its test programs built for Node. Parallel workers share it."""
    require("node"), require("npm")
    folder = Path(os.environ["EDGEFL_CACHE"]) / "workshop"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "built").exists():
            install(folder, "--include=dev", "--prefer-offline")
            for name in ("static", "test"):
                shutil.copytree(asset_folder("web") / name, folder / name, dirs_exist_ok=True)
            npm(folder, "run", "build-tests")
    return folder


class NodeDevice:
    """The page's reader and engine, through device/web/test/bridge.ts."""

    def __init__(self, process):
        self._process = process

    def open(self, path, settings, afresh=True):
        return self._ask(command="open", path=str(path), settings=settings.to_json(), afresh=afresh)

    def perform(self, task, blobs):
        """The reply, and the model file if the task left one."""
        sent = [[role, data.hex()] for role, data in blobs.items()]
        answer = self._ask(command="perform", task=task.encode().hex(), blobs=sent)
        return Reply.decode(bytes.fromhex(answer["reply"])), bytes.fromhex(answer.get("file", ""))

    def _ask(self, **request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        if "error" in answer:
            raise EdgeflError(answer["error"])
        return answer


@pytest.fixture(scope="session")
def node_device(workshop):
    command = [require("node"), "built/bridge.js"]
    with subprocess.Popen(
        command, cwd=workshop, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as node:
        yield NodeDevice(node)
