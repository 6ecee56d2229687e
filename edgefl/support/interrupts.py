"""Ctrl-C and SIGTERM always end a command, although the code that they fall into may drop their exception.

Python drops one that is raised in a finalizer, and extensions drop one in code that they call back, as msgspec does
while it hashes a type. So an interrupt that is freed before anyone has heeded it is sent again.
"""

import _thread
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

_STEP, _MOST_STEPS = 0.05, 200  # seconds; an import that takes longer is interrupted all the same


class _Interrupt(KeyboardInterrupt):
    heeded = False

    def __del__(self) -> None:
        if not self.heeded:
            _send_again()


def _send_again() -> None:
    def send() -> None:
        time.sleep(_STEP)
        os.kill(os.getpid(), signal.SIGTERM)

    _thread.start_new_thread(send, ())  # unlike `threading`, this takes no lock


@contextmanager
def interrupts_kept() -> Iterator[None]:
    """For the whole of a process's work. An interrupt waits for an import, which it could leave half done."""
    waited, report = 0, sys.unraisablehook

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal waited
        importing = any(one.f_code.co_filename.startswith("<frozen importlib") for one, _ in walk_stack(frame))
        if not importing or waited >= _MOST_STEPS:
            raise _Interrupt
        waited += 1
        _send_again()

    sys.unraisablehook = lambda dropped: None if dropped.exc_type is _Interrupt else report(dropped)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        _Interrupt.heeded = True


@contextmanager
def until_interrupted() -> Iterator[None]:
    """An interrupt ends this block, and the command goes on."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        if isinstance(interrupt, _Interrupt):
            interrupt.heeded = True
