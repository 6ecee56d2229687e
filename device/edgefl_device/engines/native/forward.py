"""A network that only runs forward, with its weights laid out once."""

from functools import partial

import numpy as np

from edgefl_device.engines.base import check_samples
from edgefl_device.engines.native.objectives import NativeObjective
from edgefl_device.engines.native.plan import Schedule
from edgefl_device.engines.native.workspace import Workspace
from edgefl_device.engines.predictor import Predictor
from edgefl_device.program import Program, Values
from edgefl_device.support.payloads import Floats
from edgefl_kernels.training import frame
from edgefl_kernels.training.machine import Machine

_THREAD_WORK = 4_000_000  # multiplications that another thread must have


class Forward:
    def __init__(self, program: Program, plan: Schedule, machine: Machine, threads: int) -> None:
        self.program, self.plan, self.owner = program, plan, object()
        self._space, self._machine = Workspace(program, plan, machine, threads, plan.piece), machine
        # Setting a frame up takes longer than a small model does, so one sample has its own, and so has one thread.
        self._x, self._extras = np.empty((1, *program.shape), np.float32), np.empty((1, plan.extra_size), np.float32)
        own = self._frame = self._space.frames[0].copy()
        own[frame.ALL_X], own[frame.ALL_EXTRAS] = self._x.ctypes.data, self._extras.ctypes.data
        own[frame.X_BYTES], own[frame.ROWS], own[frame.THREADS] = self._x.nbytes, 1, 1
        self._singly = partial(machine.function(plan.entry), own.ctypes.data)
        self._several, self._threads = own.copy(), threads
        self._together = partial(machine.function(plan.entry), self._several.ctypes.data)

    def load(self, values: Values, owner: object = None) -> None:
        self._space.load(values, scaled=True)
        for own in self._space.frames:
            self._machine.function(f"{self.plan.entry}.prepare")(own.ctypes.data)
        self.owner = owner

    def __call__(self, x: Floats) -> Floats:
        """A row of extras for each sample, which the next call may overwrite."""
        check_samples(self.program.shape, x)
        if len(x) == 1:
            self._x[...] = x
            self._singly()
            return self._extras
        extras, own = np.empty((len(x), self.plan.extra_size), np.float32), self._several
        threads = min(len(x), len(x) * self.plan.work // _THREAD_WORK, self._threads)
        if threads > 1 or x.dtype != np.float32:
            self._space.run(self.plan.entry, x, extras, max(threads, 1))
            return extras
        x = np.ascontiguousarray(x)
        own[frame.ALL_X], own[frame.ALL_EXTRAS], own[frame.ROWS] = x.ctypes.data, extras.ctypes.data, len(x)
        self._together()
        return extras


class NativePredictor(Predictor):
    """Several may share one `Forward`, in turns."""

    def __init__(self, forward: Forward, objective: NativeObjective, values: Values) -> None:
        self._forward, self._objective, self._values = forward, objective, values

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        extras, plan = self._extras(x), self._forward.plan
        return self._objective.scores(x, extras[:, plan.outputs]), extras[:, plan.features].copy()

    def scores(self, x: Floats) -> Floats:
        return self._objective.scores(x, self._extras(x)[:, self._forward.plan.outputs])

    def causes(self, x: Floats) -> Floats:
        return self._objective.causes(x, self._extras(x)[:, self._forward.plan.outputs])

    def _extras(self, x: Floats) -> Floats:
        if self._forward.owner is not self._objective:
            self._forward.load(self._values, self._objective)
        return self._forward(x)
