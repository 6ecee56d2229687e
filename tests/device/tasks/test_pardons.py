import numpy as np

from edgefl_device.data import from_arrays
from edgefl_device.storage.alarms import AlarmBook
from edgefl_device.tasks.alarms import Alarms, Window
from edgefl_device.tasks.pardons import Pardons


def test_what_was_called_normal_raises_no_more_alarms_and_other_faults_still_do(tmp_path):
    random, book = np.random.default_rng(0), AlarmBook(tmp_path / "alarms.sqlite")
    pardons, rinsing = Pardons(book), np.array([[-7], [0], [0]])

    def windows(offset, count=500, noise=1):
        return from_arrays(np.float32(noise * random.normal(size=(count, 3, 16)) + offset), np.zeros(count, int))

    def standing(samples):
        return pardons.alarms(samples, np.ones(len(samples), bool)).mean()

    pardons.alarms(windows(0), np.zeros(500, bool))
    (alarm,) = Alarms(book, "a").see(windows(rinsing, 40), [Window("", 9, {}, True)] * 40, 1, 1)
    assert standing(windows(rinsing)) == 1
    book.label(alarm.id, "normal")
    assert standing(windows(rinsing)) < 0.01 and standing(windows(rinsing * (np.arange(16) > 7))) < 0.1
    clog = np.array([[0], [6], [0]])
    assert min(map(standing, [windows(clog), windows(rinsing + clog), windows(2 * rinsing), windows(0, noise=4)])) == 1
