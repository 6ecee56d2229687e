"""`python -m tests.support.dying STEP ARGUMENTS`: edgefl, sent SIGKILL as it ends that step of masking its sums."""

import os
import signal
import sys
from functools import wraps

from edgefl.cli import main

_step, _armed = sys.argv.pop(1), []


def after(owner, name, act):
    original = getattr(owner, name)

    @wraps(original)
    def wrapped(*arguments):
        result = original(*arguments)
        act(*arguments)
        return result

    setattr(owner, name, wrapped)


def die(when):
    if when:
        os.kill(os.getpid(), signal.SIGKILL)


if sys.argv[1] == "join":
    from edgefl_device.privacy.summand import Summand

    def kept(summand, vectors, *_):
        _armed[:] = [True] * (sum(vector.size for vector in vectors) > 500)
        die(_armed and _step == "Start")

    after(Summand, "keep", kept)
    after(Summand, "answer", lambda summand, step, seed: die(_armed and type(step).__name__ == _step))
else:
    from edgefl.privacy import summing
    from edgefl.privacy.masked import Masker
    from edgefl.privacy.sums import Features

    take = Masker.kept
    Masker.kept = lambda masker, summed, *rest: (
        _armed.append(isinstance(summed, Features)) or take(masker, summed, *rest)
    )
    after(summing, _step, lambda *_: die(_armed[-1]))
main()
