import numpy as np
import pytest

from edgefl_kernels._masking import accumulate_masked


@pytest.mark.parametrize("width", [2, 3, 4, 8])
@pytest.mark.parametrize("size", [0, 1, 1003])
def test_the_total_is_the_sum_of_the_integers_modulo_their_range(width, size):
    uploads = [np.random.default_rng(seed).bytes(size * width) for seed in range(300)]
    total = np.zeros(size, np.uint64)
    for upload in uploads:
        accumulate_masked(total, upload, width)
    for index in range(0, size, 50):
        expected = sum(int.from_bytes(upload[index * width :][:width], "little") for upload in uploads)
        assert int(total[index]) % 256**width == expected % 256**width
    assert total.size == size


@pytest.mark.parametrize(
    ("total", "length", "width"), [(np.zeros(4, np.uint64), 7, 2), (np.zeros(4), 8, 2), (np.zeros(1, np.uint64), 9, 9)]
)
def test_what_does_not_fit_is_refused(total, length, width):
    with pytest.raises(ValueError, match=r"not \d+ values|uint64"):
        accumulate_masked(total, bytes(length), width)
