import numpy as np
import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.tasks import Selector
from edgefl_device.tasks.selection import held_bytes, herding_without_numba, selection, window_steps


def random_steps(count, size=40, seed=0):
    return (np.random.default_rng(seed).standard_normal((count, size)) + 0.5).astype(np.float32)


def selected(selector, steps, *, keep=0.5, window=None, seed=0, numba=True, planned=None):
    chosen = selection(
        selector,
        size=steps.shape[1],
        steps=planned or len(steps),
        keep=keep,
        window=window or len(steps),
        seed=seed,
        numba=numba,
    )
    reused = np.empty(steps.shape[1], np.float32)
    for step in steps:
        reused[:] = step
        chosen.add(reused)
    return chosen.update()


def herding_by_definition(steps, count):
    centred, total, order = steps.astype(float) - steps.mean(axis=0, dtype=float), 0, []
    for _ in range(count):
        unused = [j for j in range(len(steps)) if j not in order]
        order.append(min(unused, key=lambda j: np.linalg.norm(total + centred[j])))
        total = total + centred[order[-1]]
    return order


def herded(steps, keep):
    count = max(1, round(keep * len(steps)))
    return len(steps) / count * steps[herding_by_definition(steps, count)].sum(axis=0)


@pytest.mark.parametrize("numba", [True, False])
@pytest.mark.parametrize("keep", [0.01, 0.3, 0.5])
def test_herding_sends_the_chosen_steps_scaled_up(keep, numba):
    steps = random_steps(13)
    np.testing.assert_allclose(
        selected(Selector.HERDING, steps, keep=keep, numba=numba), herded(steps, keep), atol=1e-5
    )


@pytest.mark.parametrize("numba", [True, False])
def test_each_window_is_herded_alone_and_the_last_may_be_short(numba):
    steps = random_steps(17)
    expected = sum(herded(steps[start : start + 6], 0.5) for start in (0, 6, 12))
    np.testing.assert_allclose(selected(Selector.HERDING, steps, window=6, numba=numba), expected, atol=1e-5)


def test_a_task_cut_short_herds_the_steps_that_it_took():
    steps = random_steps(5)
    np.testing.assert_allclose(selected(Selector.HERDING, steps, window=20, planned=20), herded(steps, 0.5), atol=1e-5)


def test_order_without_numba_follows_the_definition():
    known = np.array([(4, 0), (0, 3), (-1, -1), (2, 2), (7, 1), (0, 1)], np.float32)
    assert herding_without_numba(known, 6).tolist() == [3, 0, 5, 1, 4, 2]
    wide = random_steps(9, size=40_000) + 100  # several blocks of columns, far from the origin
    assert herding_without_numba(wide, 7).tolist() == herding_by_definition(wide, 7)


@pytest.mark.parametrize("selector", [Selector.HERDING, Selector.RANDOM])
@pytest.mark.parametrize("window", [4, 11])
def test_keeping_everything_gives_the_plain_update(selector, window):
    steps = random_steps(11)
    np.testing.assert_allclose(selected(selector, steps, keep=1, window=window), steps.sum(axis=0), atol=1e-5)


def test_random_share_is_scaled_seeded_and_drawn_afresh_for_each_window():
    steps = np.eye(40, dtype=np.float32)  # so the update shows which steps were kept
    update = selected(Selector.RANDOM, steps, keep=0.25, window=20)
    first, second = update.reshape(2, 20)
    assert sorted(first) == sorted(second) == [0] * 15 + [4] * 5
    assert not np.array_equal(first, second)
    assert np.array_equal(update, selected(Selector.RANDOM, steps, keep=0.25, window=20))
    mean = np.mean([selected(Selector.RANDOM, steps, keep=0.25, seed=seed) for seed in range(400)], axis=0)
    np.testing.assert_allclose(mean, 1, atol=0.35)  # four deviations


def test_grab_follows_the_definition():
    steps, mean, balance, kept = random_steps(25), np.zeros(40), np.zeros(40), []
    for step in steps:
        mean += step / len(steps)
        if balance @ (step - mean) < 0:
            kept.append(step)
            balance += step - mean
        else:
            balance -= step - mean
    assert 0 < len(kept) < len(steps)
    np.testing.assert_allclose(selected(Selector.GRAB, steps), np.sum(kept, axis=0) * 25 / len(kept), atol=1e-4)


def test_grab_sends_the_plain_update_if_it_kept_nothing():
    steps = random_steps(1)
    np.testing.assert_array_equal(selected(Selector.GRAB, steps), steps[0])


@pytest.mark.parametrize("size", [3, 1000, 4_000_000])
@pytest.mark.parametrize("room", [2, 7, 49, 50, 99, 100, 500])
def test_windows_are_as_few_as_fit_and_of_equal_length(size, room):
    memory = held_bytes(Selector.HERDING, size, room + 1) - 1
    window = window_steps(size, 100, memory)
    assert held_bytes(Selector.HERDING, size, window) <= memory
    assert -(-100 // window) == -(-100 // room) < -(-100 // (window - 1))


def test_no_room_for_two_steps_is_refused():
    with pytest.raises(EdgeflError, match=r"two steps, 12,064 bytes, and has 12,063.*strategy.memory"):
        window_steps(1000, 10, 12_063)
