"""Shamir, 1979: "How to Share a Secret". Secrets and shares are numbers below 2²⁵⁵ − 19, as 32 bytes."""

import functools
import math
import secrets
from collections.abc import Mapping

SIZE = 32
_PRIME = 2**255 - 19


def new_secret() -> bytes:
    return _bytes(secrets.randbelow(_PRIME))


def split(secret: bytes, count: int, threshold: int) -> list[bytes]:
    """Any `threshold` of the shares give the secret, and fewer say nothing of it."""
    coefficients = [*(secrets.randbelow(_PRIME) for _ in range(threshold - 1)), int.from_bytes(secret, "little")]
    shares = []
    for x in range(1, count + 1):
        y = 0
        for coefficient in coefficients:
            y = y * x + coefficient
        shares.append(_bytes(y))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """The secret, from enough shares, each under its place in what `split` gave."""
    weights = _lagrange_weights(tuple(place + 1 for place in shares))
    return _bytes(sum(w * int.from_bytes(y, "little") for w, y in zip(weights, shares.values(), strict=True)))


@functools.lru_cache(8)
def _lagrange_weights(xs: tuple[int, ...]) -> list[int]:
    return [math.prod(xs) // x * pow(math.prod(other - x for other in xs if other != x), -1, _PRIME) for x in xs]


def _bytes(number: int) -> bytes:
    return (number % _PRIME).to_bytes(SIZE, "little")
