"""How soon after Join a browser names two motions live, in examples/motion.toml or the job that an argument names.

The motions have the same mean, so only their shape tells them apart, and their pace wanders.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from playwright.sync_api import Page

from benchmarks.timing import print_table
from edgefl import fetch_page
from tests.support.browser import Hand, browser_tab, free_port_pair, join, visit
from tests.support.fleets import command

_RUNS, _RECORDED, _TRIED = 5, 10, 5  # the last two in seconds
_RANDOM = np.random.default_rng(0)


def shake(seconds: float) -> np.ndarray:
    phase = 19 * seconds + 3 * np.sin(0.9 * seconds)
    return _RANDOM.normal([5 * np.sin(phase), np.sin(phase), 9.8, 0, 0, np.cos(phase)], 0.3)


def circle(seconds: float) -> np.ndarray:
    phase = 9 * seconds + 3 * np.sin(0.7 * seconds)
    return _RANDOM.normal([4 * np.sin(phase), 4 * np.cos(phase), 9.8, 0, 0, 0.5 * np.cos(phase)], 0.3)


class _Answers:
    """Stands for a locator that shows after some seconds, and meanwhile notes the page's answers."""

    def __init__(self, tab: Page, seconds: float) -> None:
        self.seen: list[str] = []
        self._tab, self._end = tab, time.monotonic() + seconds

    def is_visible(self) -> bool:
        self.seen.append(self._tab.locator("#answer").inner_text())
        return time.monotonic() > self._end


def run(job: str) -> tuple[float, float, float]:
    """The seconds from Join to the final model, and to the first right live answer; the share of right answers."""
    motions: dict[str, Callable[[float], np.ndarray]] = {"shake": shake, "circle": circle}
    with tempfile.TemporaryDirectory() as folder, browser_tab() as tab:
        serve = command("serve", job, "--out", folder, "--port", 0, "--page", port := free_port_pair())
        with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as coordinator:
            try:
                hand = Hand(tab)
                visit(tab, f"http://127.0.0.1:{port}/")
                for name, motion in motions.items():
                    hand.record(name, motion, _RECORDED)
                began = time.monotonic()
                join(tab, "phone")
                hand.move(shake, tab.get_by_text("The final model"))
                handed = time.monotonic() - began
                tab.get_by_role("button", name="Try it live").click()
                hand.move(shake, tab.locator("#answer", has_text="shake"))
                named, right = time.monotonic() - began, []
                for name, motion in motions.items():
                    hand.move(motion, _Answers(tab, 2))  # until a window holds no other
                    hand.move(motion, answers := _Answers(tab, _TRIED))
                    right += [answer == name for answer in answers.seen]
                return handed, named, statistics.mean(right)
            finally:
                coordinator.kill()


def main() -> None:
    fetch_page()
    (job,) = sys.argv[1:] or [str(Path(__file__).parents[1] / "examples/motion.toml")]
    runs = (run(job) for _ in range(_RUNS))
    rows = ([f"{handed:.1f} s", f"{named:.1f} s", f"{right:.1%}"] for handed, named, right in runs)
    print_table(["From Join to the model", "To the first right answer", "Live answers right"], rows)


if __name__ == "__main__":
    main()
