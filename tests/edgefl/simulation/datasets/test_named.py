import hashlib
import re
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from sklearn.datasets import load_digits

from edgefl.simulation.datasets.named import PUBLISHED, load_named
from edgefl_broker.errors import EdgeflError
from tests.support.official import CIFAR_IMAGES, IDX_IMAGES, write_cifar10, write_idx

DEBIAN_FOLDER = PUBLISHED["fashion-mnist"].system_folder


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """A loopback server that stands in for every publisher, with tiny files and their checksums."""
    folder = write_idx(tmp_path / "site")
    write_cifar10(tmp_path / "cifar-10-batches-bin")
    shutil.make_archive(folder / "cifar-10-binary", "gztar", tmp_path, "cifar-10-batches-bin")
    checksums = {path.name: f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}" for path in folder.iterdir()}
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name, published in PUBLISHED.items():
            downloads = {file: checksums.get(file, checksum) for file, checksum in published.downloads.items()}
            url = f"http://127.0.0.1:{server.server_port}/"
            monkeypatch.setitem(PUBLISHED, name, replace(published, site=url, downloads=downloads))
        monkeypatch.setenv("EDGEFL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("EDGEFL_DATA", raising=False)
        yield folder
        server.shutdown()


@pytest.mark.parametrize(("name", "images"), [("mnist", IDX_IMAGES[:4, None]), ("cifar10", CIFAR_IMAGES[:5])])
def test_downloads_once(site, name, images):
    assert np.array_equal(load_named(name)[0].values, images)
    shutil.rmtree(site)
    assert np.array_equal(load_named(name)[0].values, images)


def test_wrong_checksum_is_refused_and_not_kept(site, tmp_path):
    (site / "t10k-labels-idx1-ubyte.gz").write_bytes(b"something else")
    with pytest.raises(EdgeflError, match=r"t10k-labels-idx1-ubyte\.gz failed \(its checksum is wrong"):
        load_named("mnist")
    assert not list((tmp_path / "cache").rglob("t10k-labels*"))


def test_failed_download_says_which_file_to_put_where_and_that_works(site, tmp_path):
    archive = shutil.move(site / "cifar-10-binary.tar.gz", tmp_path)
    with pytest.raises(EdgeflError) as refusal:
        load_named("cifar10")
    file, folder = re.search(r"Fetch (\S+) from \S+ into (\S+),", str(refusal.value)).groups()
    shutil.move(archive, f"{folder}/{file}")
    assert len(load_named("cifar10")[0]) == 5


def test_data_folder_is_used_without_a_download(site, tmp_path, monkeypatch):
    shutil.rmtree(site)
    write_idx(tmp_path / "data" / "fashion-mnist", zipped=False)
    monkeypatch.setenv("EDGEFL_DATA", str(tmp_path / "data"))
    train, _ = load_named("fashion-mnist")
    assert [train.classes[label] for label in train.labels] == ["Dress", "Trouser", "T-shirt/top", "Pullover"]


@pytest.mark.skipif(not DEBIAN_FOLDER.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_debians_fashion_mnist_is_found():
    train, test = load_named("fashion-mnist")
    assert train.shape == (1, 28, 28)
    assert (np.bincount(train.labels).tolist(), np.bincount(test.labels).tolist()) == ([6000] * 10, [1000] * 10)


def test_digits_keeps_a_fifth_of_each_class_for_testing():
    train, test = load_named("digits")
    images, labels = load_digits(return_X_y=True)
    assert sorted([*train.rows, *test.rows]) == list(range(len(labels)))
    assert np.array_equal(np.bincount(test.labels), np.bincount(labels) // 5)
    assert np.array_equal(test.batch(slice(None)), images[test.rows])
