"""From a compiled job to its profile. It needs a process of its own, since it reads that process's peak memory."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.tasks import Kind, Role, Selector
from edgefl_device.agent.sensors import read_sensors
from edgefl_device.engines import Engine, OnnxEngine
from edgefl_device.engines.onnx.session import find_provider
from edgefl_device.engines.runtime import Runtime
from edgefl_device.profile.figures import Bytes, CodecBytes, Fit, Layer, Memory, Profile, Setting, Time
from edgefl_device.profile.replay import Replay, Scene
from edgefl_device.profile.script import ROUNDS, USUAL_HEAD_ROUND, USUAL_ROUND, Script, blob_members, read_member
from edgefl_device.profile.timing import layer_shares, step_seconds
from edgefl_device.program import Values
from edgefl_device.support.payloads import to_array
from edgefl_device.support.process import installed_memory
from edgefl_device.tasks.memory import NUMBA, Budget, MemoryPlan, Needs

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Probe:
    program: str
    data: str | None
    samples: int | None
    overrides: list[str]
    memory: int | None
    refusal: str | None  # why the job does not fit in `memory`, which is then not enforced
    threads: int
    provider: str | None
    engine: str | None
    sweep: bool


class Measurement:
    def __init__(self, request: Probe) -> None:
        self._request, self._path = request, Path(request.program)
        self._provider = find_provider(request.provider)
        self._script = script = Script.read(self._path)
        data = None if request.data is None else Path(request.data)
        self._replay = Replay(self._path, script, data, request.samples or script.outline.samples, request.overrides)
        runtime = self._runtime(request.threads)
        self._scenes = self._replay.run(runtime, None if request.refusal else request.memory)
        learning = [one for one in self._scenes if one.task.kind in (Kind.TRAIN, Kind.FEATURE_SUMS)]
        self._trainings = [(one, *one.fitted) for one in learning if one.fitted]
        if not self._trainings:
            raise EdgeflError(f"The strategy {script.strategy} gave the device nothing to train.")
        _, self._needs, self._plan = self._trainings[0]
        self._frozen = (program := self._needs.program).frozen  # then it takes no steps, and has one round
        self._runs_on = str(runtime.extractor(program) if self._frozen else runtime.choice(program))

    def _runtime(self, threads: int) -> Runtime:
        request = self._request
        return Runtime(threads=threads, provider=self._provider, engine=request.engine, memory=request.memory)

    def _engine(self, needs: Needs, threads: int) -> Engine:
        return self._runtime(threads).engine(needs.program)

    def profile(self) -> Profile:
        request, script, needs = self._request, self._script, self._needs
        seconds, sensors = self._seconds(), read_sensors()
        return {
            "format": FORMAT,
            "job": script.job,
            "model": script.model,
            "strategy": script.strategy,
            "rounds": script.rounds,
            "head_rounds": script.head_rounds,
            "weights": needs.program.weight_count,
            "features": needs.program.feature_width if self._frozen else None,
            "samples": self._replay.samples,
            "data": request.data,
            "batch_size": needs.task.config.batch_size,
            "batch_statistics": needs.program.batch_statistics,
            "threads": request.threads,
            "provider": self._provider,
            "engine": "onnx" if self._runs_on.startswith("ONNX") else "native",
            "engine_description": self._runs_on,
            "seconds": seconds,
            "layers": [] if self._frozen else self._layers(),
            "memory": self._memory,
            "fit": self._fit(),
            "bytes": [self._for_held_classes(traffic) for traffic in script.traffic],
            "sweep": self._sweep() if request.sweep and not self._frozen else [],
            "sensors": {"temperature": sensors.temperature, "power": sensors.power, "throttled": sensors.throttled},
        }

    def _seconds(self) -> Time:
        def spent(round_: int) -> float:
            return sum(scene.seconds for scene in self._scenes if scene.task.round == round_)

        if self._frozen:
            return {"step": 0.0, "steps": 0, "round": spent(1), "head_round": None}
        step = self._step(self._needs, self._plan, self._request.threads)
        skipped = sum(needs.steps - one.steps for one, needs, _ in self._trainings if one.task.round == USUAL_ROUND)
        return {
            "step": step,
            "steps": self._needs.steps,
            "round": spent(USUAL_ROUND) + skipped * step,
            "head_round": spent(USUAL_HEAD_ROUND) if self._script.head_rounds else None,
        }

    def _step(self, needs: Needs, plan: MemoryPlan, threads: int) -> float:
        config = replace(needs.task.config, batch_size=needs.batch)
        return step_seconds(
            self._engine(needs, threads), self._values, self._script.outline, config, plan.micro_batch(needs)
        )

    def _layers(self) -> list[Layer]:
        engine, threads = OnnxEngine(self._needs.program, provider=self._provider), self._request.threads
        batch = self._piece(self._needs, self._plan, threads)
        return layer_shares(engine, self._values, batch=batch, threads=threads, provider=self._provider)

    @cached_property
    def _memory(self) -> Memory:
        """The peak is measured. The parts are worked out for the largest training task, and the runtime is the rest."""
        peak = self._replay.peak
        each = [self._parts(needs, plan, self._request.threads) for _, needs, plan in self._trainings]
        parts = max(each, key=lambda parts: sum(parts.values()))
        data = parts.pop("data")
        scale = min(1, max(peak - self._replay.idle - data, 0) / sum(parts.values()))
        weights, activations, optimiser, herding = (int(scale * size) for size in parts.values())
        return {
            "peak": peak,
            "runtime": peak - weights - activations - optimiser - herding - data,
            "weights": weights,
            "activations": activations,
            "optimiser": optimiser,
            "herding": herding,
            "data": data,
        }

    def _parts(self, needs: Needs, plan: MemoryPlan, threads: int) -> dict[str, int]:
        piece = self._piece(needs, plan, threads)
        numba = NUMBA if plan.numba and needs.task.selector is Selector.HERDING else 0
        features = needs.features if plan.feature_bytes is None else plan.feature_bytes
        return {
            "weights": needs.weights(piece),
            "activations": needs.activations(piece),
            "optimiser": needs.optimiser(piece),
            "herding": needs.herding(plan.window) + numba,
            "data": self._replay.data_bytes + needs.shared + features,
        }

    def _piece(self, needs: Needs, plan: MemoryPlan, threads: int) -> int:
        if self._frozen:
            return min(plan.at_once or needs.batch, needs.batch)
        return self._engine(needs, threads).piece_size(needs.batch, plan.micro_batch(needs))

    def _fit(self) -> Fit | None:
        if (limit := self._request.memory) is None:
            return None
        adaptations = dict.fromkeys(
            f"{change} in head rounds" if needs.program.cached_features and not self._frozen else change
            for _, needs, plan in self._trainings
            for change in plan.adaptations(needs)
        )
        reason, budget = self._request.refusal, self._budget(limit)
        largest = max((needs for _, needs, _ in self._trainings), key=budget.least)
        if reason and (least := budget.least(largest)) > limit:
            reason = (
                f"with the margin that a device keeps, it takes --memory {-(-least // 10**6)}MB. {budget.cure(largest)}"
            )
        if reason is None and self._memory["peak"] > limit:
            reason = "its peak is over the limit, with nothing left to adapt. Reading the data may take that much"
        return {
            "limit": limit,
            "fits": reason is None,
            "reason": reason,
            "largest_batch": budget.largest_batch(self._needs),
            "adaptations": list(adaptations),
        }

    def _budget(self, limit: int) -> Budget:
        return Budget(limit, self._replay.idle, self._replay.data_bytes)

    def _sweep(self) -> list[Setting]:
        own, cores = self._needs.batch, os.cpu_count() or 1
        batches = {min(max(1, own * quarters // 4), self._needs.trained) for quarters in (1, 2, 4, 8, 16)}
        threads = {min(count, cores) for count in (1, 2, 4, 8)} | {self._request.threads}
        return [self._setting(batch, count) for batch in sorted(batches) for count in sorted(threads)]

    def _setting(self, batch: int, threads: int) -> Setting:
        task = self._needs.task
        needs = replace(self._needs, task=replace(task, config=replace(task.config, batch_size=batch)))
        try:
            plan = self._budget(self._request.memory or installed_memory() or 1 << 62).plan(needs)
        except EdgeflError:
            return {"batch_size": batch, "threads": threads, "step": None, "samples_per_second": None, "peak": None}
        step = self._step(needs, plan, threads)
        now, then = self._parts(self._needs, self._plan, self._request.threads), self._parts(needs, plan, threads)
        peak = self._memory["peak"] + sum(then.values()) - sum(now.values())
        return {"batch_size": batch, "threads": threads, "step": step, "samples_per_second": batch / step, "peak": peak}

    def _for_held_classes(self, traffic: CodecBytes) -> CodecBytes:
        """A device sends the means only of the classes that it holds."""

        def saved(scene: Scene) -> int:
            return 4 * scene.unheld_classes * (1 + scene.fitted[0].program.feature_width) if scene.fitted else 0

        def less(counts: Bytes, saving: int) -> Bytes:
            return {"up": counts["up"] - saving, "down": counts["down"]}

        usual = sum(saved(scene) for scene in self._scenes if scene.task.round == USUAL_ROUND)
        once = sum(map(saved, self._scenes)) - ROUNDS * usual
        return {
            **traffic,
            "round": less(traffic["round"], usual),
            "once": less(traffic["once"], once),
            "total": less(traffic["total"], once + self._script.rounds * usual),
        }

    @cached_property
    def _values(self) -> Values:
        program, members = self._needs.program, blob_members(self._needs.task)
        model = to_array(read_member(self._path, members[Role.MODEL]), (program.weight_count + program.buffer_count,))
        constants = to_array(read_member(self._path, members[Role.CONSTANTS]), (program.constant_count,))
        return Values(model[: program.weight_count], model[program.weight_count :], constants)
