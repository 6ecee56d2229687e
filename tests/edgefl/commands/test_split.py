import numpy as np
import pytest

from edgefl.commands.split import write_split
from edgefl.job import load_job
from edgefl.simulation.datasets import load_source
from edgefl.simulation.splits import split_samples
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_samples


@pytest.fixture
def job_file(tmp_path):
    x, y = np.arange(120.0).reshape(60, 2), np.tile(["on", "off", "fault"], 20)
    np.savez(tmp_path / "data.npz", x_train=x[:48], y_train=y[:48], x_test=x[48:], y_test=y[48:])
    path = tmp_path / "job.toml"
    path.write_text(
        'name = "pumps"\nmodel.source = "mlp"\ndata.source = "data.npz"\n'
        'split = { kind = "classes", devices = 3, classes_per_device = 1 }'
    )
    return path


def test_each_file_reads_back_as_the_devices_samples_with_every_class(job_file, tmp_path):
    job = load_job(job_file)
    paths = write_split(job, tmp_path / "out")
    train, test = load_source(job.data)
    expected = {device: train.subset(own) for device, own in split_samples(train, job.split, job.seed).devices.items()}
    assert list(paths) == ["device-0", "device-1", "device-2"]
    for name, samples in (expected | {"test": test}).items():
        written = read_samples(tmp_path / "out" / f"{name}.npz", ReaderSettings())
        assert written.classes == ("fault", "off", "on")
        assert np.array_equal(written.labels, samples.labels)
        assert np.array_equal(written.batch(slice(None)), samples.batch(slice(None)))


def test_same_devices_are_replaced_but_two_splits_never_mix(job_file, tmp_path):
    out = tmp_path / "out"
    before = write_split(load_job(job_file), out)["device-0"].read_bytes()
    assert write_split(load_job(job_file, ["split.kind=iid"]), out)["device-0"].read_bytes() != before
    with pytest.raises(EdgeflError, match="already holds other data"):
        write_split(load_job(job_file, ["split.kind=iid", "split.devices=2"]), out)


def test_the_jobs_own_data_is_never_overwritten(job_file, tmp_path):
    write_split(load_job(job_file), tmp_path / "out")
    with pytest.raises(EdgeflError, match="reads its data from"):
        write_split(load_job(job_file, ["data.test=out/test.npz"]), tmp_path / "out")
