"""A device that missed rounds pulls differences, as long as they are smaller than the model."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from edgefl.fleet.packing import Packer, loaders
from edgefl_broker.protocol.blob_index import BlobIndex
from edgefl_broker.protocol.capabilities import EVERYTHING, known
from edgefl_broker.protocol.tasks import CodecId, Kind, Role, Task
from edgefl_device.codecs import CODECS
from edgefl_device.codecs.differences import model_difference
from edgefl_device.storage.blobs import DiskBlobStore

SIZE = 5000
PROGRAM = SimpleNamespace(digest=b"p", data=b"program", layers=b"", frozen=False)
VALUES = SimpleNamespace(buffers=np.ones(3, np.float32), constants=np.zeros(2, np.float32))


def rounds(codec, count, *capabilities):
    """For each round, the task and its blobs for a device of each of those abilities."""
    random, published, weights = np.random.default_rng(0), {}, np.zeros(SIZE, np.float32)
    for number in range(1, count + 1):
        weights = weights + random.normal(0, 0.01, SIZE).astype(np.float32)
        model = SimpleNamespace(name="m", program=PROGRAM, weights=weights, values=VALUES)
        packer = Packer(published, CODECS[codec])
        packed = [packer.serving(can).model(model) for can in capabilities or [EVERYTHING]]
        names = [{role: blob.name for role, blob in blobs.items()} for blobs in packed]
        yield [(Task(kind=Kind.TRAIN, round=number, blobs=n), loaders(b)) for n, b in zip(names, packed, strict=True)]


def fetch(store, task, blobs):
    """What the device pulls of the model, by role and size."""
    pulled = []
    store.begin(task)
    while missing := store.missing(task):
        role, name = missing[0]
        pulled.append((role, name.length))
        store.put(task, role, blobs[name.digest]())
    assert store.load(task)[Role.MODEL] == blobs[task.blobs[Role.MODEL].digest]()
    return pulled


@pytest.mark.parametrize("codec", ["int8", "int4", "compact"])
def test_differences_are_pulled_for_as_long_as_they_are_smaller_than_the_model(codec, tmp_path):
    tasks, whole, summed = [one for (one,) in rounds(codec, 42)], 4 * (SIZE + 3), 0
    for behind in range(1, 41):
        summed += tasks[-behind][0].blobs[Role.MODEL_DIFFERENCE].length
        store, index = DiskBlobStore(tmp_path / str(behind)), BlobIndex()
        for task, blobs in (tasks[-1 - behind], tasks[-1]):
            pulled = fetch(store, task, blobs)
            simulated = index.fetch(task, lambda digest, blobs=blobs: blobs[digest]())
            assert [(role, name.length) for role, name in simulated] == pulled
        roles = [role for role, _ in pulled if role is not Role.MODEL_HISTORY]
        if summed < 0.88 * whole:
            assert roles == [Role.MODEL_DIFFERENCE] * behind
            assert sum(size for _, size in pulled) < whole
        elif summed > whole:
            assert roles == [Role.MODEL]
        assert len(list((tmp_path / str(behind)).iterdir())) <= 7  # the models on the way are not kept
    assert summed > whole


def test_a_device_whose_old_model_is_damaged_pulls_the_new_one_whole(tmp_path):
    tasks, store = [one for (one,) in rounds("int4", 5)], DiskBlobStore(tmp_path)
    fetch(store, *tasks[1])
    (tmp_path / tasks[1][0].blobs[Role.MODEL].digest.hex()).write_bytes(b"cut")
    assert [role for role, _ in fetch(store, *tasks[4])][-1] is Role.MODEL


def test_a_device_without_compact_follows_int8_differences_in_the_same_rounds(tmp_path):
    plain, store = known(range(18)), DiskBlobStore(tmp_path)
    for pair in rounds("compact", 4, EVERYTHING, plain):
        (new, _), (old, blobs) = pair
        pulled = fetch(store, old, blobs)
    assert [role for role, _ in pulled] == [Role.MODEL_DIFFERENCE]
    assert blobs[old.blobs[Role.MODEL_DIFFERENCE].digest]()[0] == CodecId.INT8
    assert Role.MODEL_HISTORY in new.blobs.keys() - old.blobs.keys()
    assert new.blobs[Role.MODEL_DIFFERENCE].length < pulled[0][1] / 3


def test_a_compact_difference_does_not_load_numba():
    difference = model_difference(np.zeros(99, np.float32), np.arange(99, dtype=np.float32), [], CODECS["compact"])
    code = (
        "import sys; from edgefl_device.codecs.differences import apply_difference\n"
        f"assert any(apply_difference(bytes(396), {difference!r})) and 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
