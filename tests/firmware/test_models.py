"""Which model a board predicts with, and what it says of it."""

from dataclasses import replace

import numpy as np

from edgefl.fleet.requests import KeepModel, Train
from edgefl_broker.protocol.messages import Status, Welcome
from edgefl_broker.protocol.replies import Section
from tests.firmware.bench import SESSION


def scaled(model, factor):
    return replace(model, values=replace(model.values, weights=model.weights * np.float32(factor)))


def test_kept_model_outlasts_training_and_a_broken_successor(bench_of):
    bench = bench_of("digits")
    x = bench.samples.batch(slice(1))
    assert bench.origin() == ("absent", 0)
    bench.in_c(*bench.task(Train(bench.model)))
    assert bench.origin() == ("in training", 0)

    bench.in_c(*bench.task(KeepModel(scaled(bench.model, 2), file=None, interim=True), round=3))
    interim = bench.predict(x)[1].tolist()
    bench.in_c(*bench.task(Train(scaled(bench.model, 3)), round=4))
    for bad in (KeepModel(scaled(bench.model, np.nan), file=None), KeepModel(bench.model, file=None, personal=True)):
        assert Section.ERROR in bench.in_c(*bench.task(bad, round=4)).sections
    assert (bench.origin(), bench.predict(x)[1].tolist()) == (("interim", 3), interim)

    bench.in_c(*bench.task(KeepModel(scaled(bench.model, 3), file=None), round=5))
    assert bench.origin() == ("final", 5)
    assert bench.predict(x)[1].tolist() != interim
    bench.send(Welcome(status=Status.FINISHED, session=SESSION + 1, run=1, heartbeat=5))
    assert bench.origin() == ("earlier", 5)


def test_restored_model_is_not_replaced_by_a_new_runs_untrained_one(bench_of):
    bench = bench_of("digits")
    x = bench.samples.batch(slice(1))
    bench.in_c(*bench.task(KeepModel(scaled(bench.model, 2), file=None)))
    before, saved = bench.predict(x)[1].tolist(), bytes.fromhex(bench.command("save")[0])
    bench.reset()
    bench.command("restore", saved)
    bench.in_c(*bench.task(Train(bench.model)))
    assert (bench.origin()[0], bench.predict(x)[1].tolist()) == ("earlier", before)
