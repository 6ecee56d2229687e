from dataclasses import dataclass
from itertools import islice

import pytest

import edgefl
from edgefl.strategies import Strategy, Train, registry
from tests.support.brokers import Mosquitto
from tests.support.fleets import deployed, serve_with_threads, small_job


@pytest.mark.parametrize("live", [False, True])
def test_an_update_taken_later_knows_the_round_that_it_started_from(tmp_path, monkeypatch, live):
    tasks, taken = [], []

    @dataclass(frozen=True)
    class Late(Strategy):
        def step(self, state, fleet):
            if fleet.round == 1:
                tasks.extend(fleet.tasks.submit(dict.fromkeys(fleet.devices, Train(state))))
                fleet.tasks.cancel([tasks[0]])
            updates = list(islice(fleet.tasks.take(tasks), 1))
            taken.extend((fleet.round, update.round, update.device) for update in updates)
            return state.moved_by(self.aggregate(updates))

    monkeypatch.setitem(registry.BUILT_IN, "late", Late)
    job = small_job("strategy.name=late", "fleet.evaluate_every=9")
    if live:
        job, files = deployed(job, tmp_path / "data")
        with Mosquitto(tmp_path) as broker:
            serve_with_threads(job, broker.url, files, tmp_path)
    else:
        edgefl.simulate(job, out=tmp_path, workers=1, report=False)
    assert [rounds for *rounds, _ in taken] == [[1, 1], [2, 1], [3, 1]]
    assert sorted(device for *_, device in taken) == [task.device for task in tasks[1:]]
