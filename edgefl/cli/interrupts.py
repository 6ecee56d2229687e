"""Ctrl-C and SIGTERM wait for an import to end, since an exception that is raised in one may be dropped."""

import _thread
import os
import signal
import time
from traceback import walk_stack
from types import FrameType

_STEP, _MOST_STEPS = 0.05, 200  # seconds; an import that takes longer is interrupted all the same


def handle_interrupts() -> None:
    waited = 0

    def again(number: int) -> None:
        time.sleep(_STEP)
        os.kill(os.getpid(), number)

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal waited
        importing = any(one.f_code.co_filename.startswith("<frozen importlib") for one, _ in walk_stack(frame))
        if not importing or waited >= _MOST_STEPS:
            raise KeyboardInterrupt
        waited += 1
        _thread.start_new_thread(again, (number,))  # unlike `threading`, this takes no lock

    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
