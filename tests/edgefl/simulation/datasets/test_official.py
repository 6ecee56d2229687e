import numpy as np
import pytest

from edgefl.simulation.datasets.official import read_official
from edgefl_broker.errors import EdgeflError
from tests.support.official import CIFAR_IMAGES, IDX_IMAGES, IDX_LABELS, idx_bytes, write_cifar10, write_idx


@pytest.mark.parametrize("zipped", [True, False])
def test_idx_gives_one_channel_of_bytes(tmp_path, zipped):
    train, test = read_official(write_idx(tmp_path, zipped=zipped))
    assert train.values.dtype == np.uint8
    assert np.array_equal(train.stored(slice(None)), IDX_IMAGES[:4, None])
    assert np.array_equal(test.stored(slice(None)), IDX_IMAGES[4:, None])
    assert [*train.labels, *test.labels] == IDX_LABELS.tolist()
    assert train.classes == test.classes == ("0", "1", "2", "3")


def test_cifar10_joins_its_batches_in_order(tmp_path):
    train, test = read_official(write_cifar10(tmp_path / "cifar"))
    assert np.array_equal(train.stored(slice(None)), CIFAR_IMAGES[:5])
    assert (train.labels.tolist(), test.labels.tolist()) == ([0, 1, 0, 1, 0], [1])
    assert train.classes == ("airplane", "automobile")


def test_cifar100_takes_the_fine_label(tmp_path):
    for name in ("train.bin", "test.bin"):
        (tmp_path / name).write_bytes(bytes([0, 2]) + CIFAR_IMAGES[0].tobytes())
    (tmp_path / "fine_label_names.txt").write_text("apple\naquarium_fish\nbaby\n")
    train, _ = read_official(tmp_path)
    assert train.classes[train.labels[0]] == "baby"
    assert np.array_equal(train.stored(slice(None)), CIFAR_IMAGES[:1])


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("train-images-idx3-ubyte", idx_bytes(IDX_IMAGES[:4])[:-1], "promises 80 values and holds 79"),
        ("train-images-idx3-ubyte", b"<html>Not found, sorry</html>", "not a 3-dimensional IDX file"),
        ("train-labels-idx1-ubyte", idx_bytes(IDX_LABELS), "6 labels for 4 images"),
    ],
)
def test_damaged_idx_file_is_named(tmp_path, name, content, reason):
    (write_idx(tmp_path) / name).write_bytes(content)
    with pytest.raises(EdgeflError, match=f"{name}: .*{reason}"):
        read_official(tmp_path)


def test_cut_files_are_named(tmp_path):
    for path in (
        write_idx(tmp_path / "a") / "t10k-images-idx3-ubyte.gz",
        write_cifar10(tmp_path / "b") / "test_batch.bin",
    ):
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(EdgeflError, match=f"Cannot read .*{path.name}"):
            read_official(path.parent)


def test_incomplete_folder_names_what_it_lacks_and_other_folders_pass(tmp_path):
    assert read_official(tmp_path) is None
    (write_idx(tmp_path) / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(EdgeflError, match="Add t10k-labels-idx1-ubyte"):
        read_official(tmp_path)
