"""The models that a run has handed over while it goes on. Needs only the base install."""

from pathlib import Path


def published_folder(run: Path, round_: int) -> Path:
    return run / "published" / f"round-{round_}"


def published_rounds(run: Path) -> list[int]:
    names = (path.name.removeprefix("round-") for path in run.glob("published/round-*"))
    return sorted(int(name) for name in names if name.isdecimal())
