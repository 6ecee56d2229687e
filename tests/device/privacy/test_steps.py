"""Devices store these bytes and derive keys from them, so they are those that the last release wrote."""

import pytest

from edgefl_device.privacy.steps import Group, Share, Start, Unmask, decode

GROUP = Group(b"s" * 16, size=3, reach=1, least=3, sharers=2)
FIELDS = b"s" * 16 + bytes.fromhex("03000000 01000000 03000000 02000000")


@pytest.mark.parametrize(
    ("step", "written"),
    [
        (Start(2), bytes.fromhex("0100 02000000")),
        (Share(GROUP, 1, [b"k" * 64] * 3), b"\1\1" + FIELDS + b"\1\0\0\0" + b"k" * 192),
        (Unmask(b"s" * 16, frozenset({0, 2})), b"\1\3" + b"s" * 16 + b"\5"),
    ],
)
def test_a_step_keeps_its_bytes(step, written):
    assert (step.encode(), decode(written)) == (written, step)


def test_keys_keep_their_context():
    terms = bytes.fromhex("01" + "000000000000f03f" * 3 + "0000")
    assert GROUP.context(b"mask", terms) == b"edgefl mask\1" + FIELDS + terms
