import numpy as np
import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.engines.augment import augmented, dropout_mask, sample_keys
from edgefl_device.program import Mask
from edgefl_device.support.shuffle import mix

SEED, EPOCH, POSITIONS = 0xFFFFFFF0, 3, np.arange(40) * 1001
KEYS = sample_keys(SEED, EPOCH, POSITIONS)
PICTURES = np.random.default_rng(0).random((40, 3, 6, 7), np.float32)


def draw(position, stream, index):
    """docs/internals/programs.md, one number at a time."""
    key = mix(mix(mix(SEED) + EPOCH) + 0x9E3779B9 * int(position))
    return mix(mix(key + stream) + 0x9E3779B9 * index)


def test_mask_is_as_specified():
    expected = [[draw(position, 3, index) >> 8 < int(0.7 * 2**24) for index in range(9)] for position in POSITIONS]
    np.testing.assert_array_equal(dropout_mask(KEYS, 2, Mask(9, 0.7)), expected)


def test_documented_example():
    keys = sample_keys(7, 1, np.array([3]))
    assert keys.tolist() == [0x38434A36]
    assert dropout_mask(keys, 0, Mask(12, 0.5)).tolist() == [[0, 0, 1, 0, 0, 1, 1, 1, 0, 1, 0, 1]]


def test_masks_keep_their_share_and_are_unrelated():
    masks = np.concatenate([dropout_mask(KEYS, index, Mask(5000, 0.8)) for index in (0, 1)])
    assert masks.mean() == pytest.approx(0.8, abs=0.003)
    assert np.abs(np.corrcoef(masks) - np.eye(80)).max() < 0.07


@pytest.mark.parametrize(("crop", "flip"), [(2, False), (0, True), (1, True)])
def test_crop_and_flip_are_as_specified_in_every_layout(crop, flip):
    expected = []
    for position, picture in zip(POSITIONS, PICTURES, strict=True):
        top, left = (draw(position, 0, index) % (2 * crop + 1) for index in (0, 1))
        cut = np.pad(picture, [(0, 0), (crop, crop), (crop, crop)])[:, top : top + 6, left : left + 7]
        expected.append(cut[..., ::-1] if flip and draw(position, 0, 2) >> 31 else cut)
    for layout in (lambda x: x, lambda x: x[:, 0], lambda x: x.transpose(0, 2, 3, 1)):
        np.testing.assert_array_equal(augmented(layout(PICTURES), KEYS, crop, flip), layout(np.array(expected)))


def test_flat_samples_are_refused():
    with pytest.raises(EdgeflError, match=r"need pictures.*\[7\]"):
        augmented(PICTURES[:, 0, 0], KEYS, 1, False)
