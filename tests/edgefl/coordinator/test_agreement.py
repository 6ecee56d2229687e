import numpy as np
import pytest

from edgefl import EdgeflError
from edgefl.coordinator.joining.agreement import agree, measured
from edgefl.coordinator.plan import Plan
from edgefl.fleet.descriptions import Description, Introduction
from edgefl.job import load_job
from edgefl.strategies import Strategy
from edgefl_device.data import from_arrays
from edgefl_device.objectives.statistics import channel_sums


def schema_of(parts, *overrides):
    job = load_job({"strategy": {"name": "fedavg"}}, overrides)
    said = [Introduction(f"d{k}", x.shape[1:], ("a", "b"), (), x.dtype == np.uint8) for k, x in enumerate(parts)]
    sums = [Description(f"d{k}", len(x), None, channel_sums(from_arrays(x, None)), None) for k, x in enumerate(parts)]
    return measured(job, agree(Plan(job, Strategy(), None), said), sums)


def test_the_fleet_agrees_on_every_class_and_the_majoritys_columns():
    said = [
        Introduction("a", (3,), ("10", "Walk"), ("x", "y", "spare"), False),
        Introduction("b", (2,), ("2", "walk"), ("y", "x"), False),
        Introduction("c", (2,), ("sit",), ("X", "Y"), False),
    ]
    for order in (said, said[::-1]):
        schema = agree(Plan(load_job({}), Strategy(), None), order)
        assert (schema.classes, schema.columns, schema.shape) == (("2", "10", "sit", "walk"), ("y", "x"), (2,))


def test_a_fleet_of_one_class_is_told_what_to_set():
    with pytest.raises(EdgeflError, match=r"fleet\.min_devices"):
        agree(Plan(load_job({}), Strategy(), None), [Introduction("a", (1,), ("on",), (), False)])


def test_normalisation_is_that_of_the_pooled_data():
    random = np.random.default_rng(0)
    parts = [random.normal(shift, 2, (size, 3, 8)).astype(np.float32) for shift, size in ((0, 5), (9, 50))]
    schema, pooled = schema_of(parts), np.concatenate(parts).astype(float)
    np.testing.assert_allclose([schema.mean, schema.deviation], [pooled.mean((0, 2)), pooled.std((0, 2))], rtol=1e-6)


def test_a_picture_without_a_colour_axis_is_normalised_as_a_whole():
    x = np.random.default_rng(0).integers(np.arange(1, 9)[:, None], size=(40, 8, 8), dtype=np.uint8)
    np.testing.assert_allclose(schema_of([x]).deviation, x.std(), rtol=1e-6)


@pytest.mark.parametrize(("dtype", "deviation"), [(np.float32, 1), (np.uint8, 255)])
def test_without_normalising_floats_pass_through_and_bytes_are_scaled(dtype, deviation):
    schema = schema_of([np.arange(12, dtype=dtype).reshape(4, 3)], "data.normalize=false")
    assert (schema.mean.tolist(), schema.deviation.tolist()) == ([0] * 3, [deviation] * 3)


def test_one_liar_cannot_set_the_normalisation_of_a_robust_job():
    random = np.random.default_rng(0)
    parts = [random.normal(5, 2, (2000, 1)).astype(np.float32) for _ in range(4)] + [
        np.full((9000, 1), 1e12, np.float32)
    ]
    schema = schema_of(parts, "strategy.aggregate=median")
    np.testing.assert_allclose([schema.mean[0], schema.deviation[0]], [5, 2], rtol=0.05)
