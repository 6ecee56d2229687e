"""Runs aeon's MiniRocket as a peer."""

from pathlib import Path

from benchmarks.environments import peer_python


def aeon(script: str, *arguments: object) -> list[str]:
    here = Path(__file__).parent
    return list(map(str, [peer_python("aeon", here / "requirements.txt"), here / f"{script}.py", *arguments]))
