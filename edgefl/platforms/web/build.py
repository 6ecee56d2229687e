"""Building the page from its TypeScript and the libraries that the lock file pins."""

import gzip
import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from edgefl.platforms.base import Platform, asset_folder
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import named
from edgefl_device.support.places import cache_folder

_SOURCES = ("package.json", "package-lock.json", "tsconfig.json", "src/**/*.ts")
_RUNTIME = "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm"


_CAPABILITIES = """DESCRIBE TRAIN EVALUATE CLASS_STATISTICS READER_SETTINGS MODEL_FILE MOMENTUM ADAM PROXIMAL_TERM
    CONTROL_VARIATE PROTOTYPES PERSONAL_MODEL SHARED_SAMPLES FEATURE_SCATTER VALUE_HISTOGRAMS CACHED_FEATURES
    GRADIENT_CLIPPING LABEL_OFFSET SECURE_AGGREGATION FEATURE_SUMS"""  # as in protocol/messages.ts


class Web(Platform):
    """One page serves every job."""

    device, cure = "a phone", "Drop --page."
    capabilities = named(_CAPABILITIES)

    def build(self, out: Path) -> None:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix="building-") as scratch:
            work = Path(scratch)
            log.info("Fetching the page's libraries with npm")
            install(work, "--omit=dev")
            npm(work, "run", "build")
            (work / _RUNTIME).rename(work / "dist/runtime.wasm")
            (work / "page").mkdir()
            for file in (work / "dist").iterdir():
                (work / "page" / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes(), 6, mtime=0))
            try:
                (work / "page").rename(out)  # whole or not at all
            except OSError:
                if not out.is_dir():  # otherwise another process was quicker
                    raise


def fetch_page() -> Path:
    """Fetch the page's libraries with npm, check them against their pinned hashes, and build it into the cache.

    It returns the page's folder, and does nothing more if that is there already.
    """
    folder = page_folder()
    if not folder.is_dir():
        Web().build(folder)
    return folder


def page_folder() -> Path:
    """Named after the sources, so that no edgefl ever serves another's page."""
    key = hashlib.sha256(b"".join(path.read_bytes() for path in _sources()))
    return cache_folder() / "web" / key.hexdigest()[:16]


def install(work: Path, *options: str) -> None:
    """Copy the sources to `work`, and install the libraries there. None of their install scripts runs."""
    for source in _sources():
        copy = work / source.relative_to(asset_folder("web"))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    npm(work, "ci", "--ignore-scripts", "--include=optional", "--no-audit", "--no-fund", *options)


def npm(work: Path, *arguments: str) -> None:
    if (program := shutil.which("npm")) is None:
        raise EdgeflError("The page is built with npm, which is not on the PATH. Install Node.js 20 or later.")
    command = [program, *arguments, "--no-update-notifier"]
    done = subprocess.run(command, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if "EINTEGRITY" in done.stdout and done.returncode:
        raise EdgeflError(
            "A library from the npm registry does not match its pinned hash, so no page was built. "
            f"Check the registry or mirror that npm uses. npm said:\n{_last_lines(done.stdout)}"
        )
    if done.returncode:
        raise EdgeflError(f"`npm {arguments[0]}` failed, so no page was built. npm said:\n{_last_lines(done.stdout)}")


def _sources() -> list[Path]:
    return [path for pattern in _SOURCES for path in sorted(asset_folder("web").glob(pattern))]


def _last_lines(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-20:])
