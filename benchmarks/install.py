"""Installs the last commit outside the checkout, from a wheel and from a git URL, and uses each install.

python -m benchmarks.install [base] [wheel] [git]
"""

import os
import subprocess
import sys
import time
import venv
from pathlib import Path

from benchmarks.fleets import Bench, bench
from benchmarks.timing import print_table
from tests.support.fleets import deployed, small_job

CHECKOUT = Path(__file__).parents[1]


def install(folder: Path, requirement: str) -> Path:
    """The new environment's `edgefl` command."""
    venv.create(folder, with_pip=True)
    pip = [folder / "bin/pip", "install", "--quiet", "-c", CHECKOUT / "constraints.txt", requirement]
    subprocess.run(pip, check=True, capture_output=True)
    return folder / "bin/edgefl"


def base_row(live: Bench, wheel: Path) -> list[str]:
    edgefl = install(live.folder / "base", str(wheel))
    [packages] = (live.folder / "base/lib").glob("python*/site-packages")
    entries = [one for one in packages.iterdir() if not one.name.startswith(("pip", "setuptools", "pkg_resources"))]
    size = sum(path.stat().st_size for one in entries for path in (one, *one.rglob("*")) if path.is_file())
    job, files = deployed(small_job("split.devices=1", "fleet.min_devices=1"), live.folder / "data")
    state = live.folder / "state"
    options = [
        "--broker",
        live.broker.url,
        "--job",
        job.name,
        "--id",
        "a",
        "--data",
        files["device-0"],
        "--state",
        state,
    ]
    live.start([str(edgefl), "join", *map(str, options)])
    live.finish(live.serve(job))
    said = subprocess.run([edgefl, "predict", state, job.data.test], capture_output=True, text=True, check=True).stderr
    torch = "with torch" if (packages / "torch").exists() else "no torch"
    return ["Base, from the wheel", f"{size / 2**20:.0f} MiB, {torch}; trained through Mosquitto. {said.strip()}"]


def demo_row(folder: Path, name: str, requirement: str) -> list[str]:
    edgefl = install(folder, requirement)
    start = time.monotonic()
    fresh = {"EDGEFL_CACHE": str(folder / "cache"), "HOME": str(folder)}
    said = subprocess.run([edgefl, "demo"], cwd=folder, env=fresh, capture_output=True, text=True, check=True).stdout
    return [name, f"First demo: {time.monotonic() - start:.0f} s. {said.splitlines()[0]}"]


def main() -> None:
    os.environ.pop("PYTHONPATH", None)
    with bench() as live:
        subprocess.run(["git", "clone", "--quiet", CHECKOUT, live.folder / "clone"], check=True)
        subprocess.run([sys.executable, "-m", "build", live.folder / "clone"], check=True, capture_output=True)
        [wheel] = (live.folder / "clone/dist").glob("*.whl")
        from_git = f"edgefl[coordinator] @ git+file://localhost{live.folder / 'clone'}"
        installs = {
            "base": lambda: base_row(live, wheel),
            "wheel": lambda: demo_row(live.folder / "wheel", "Coordinator, from the wheel", f"{wheel}[coordinator]"),
            "git": lambda: demo_row(live.folder / "git", "Coordinator, from a git URL", from_git),
        }
        print_table(["Install", "Result"], (installs[name]() for name in sys.argv[1:] or installs))


if __name__ == "__main__":
    main()
