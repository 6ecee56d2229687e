"""A device's side of secure aggregation, free of I/O: its secrets and a step go in, an answer and its secrets come out.

Bonawitz et al., 2017: "Practical Secure Aggregation for Privacy-Preserving Machine Learning", for an honest but
curious server, on the sparse graph of Bell et al., 2020: "Secure Single-Server Aggregation with (Poly)Logarithmic
Overhead". Each secret is used for one sum, and each step is answered in one way only.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from edgefl_broker.errors import ProtocolError
from edgefl_device.privacy import ring, shamir
from edgefl_device.privacy.primitives import agree, public_key, seal, unseal
from edgefl_device.privacy.steps import KEY, Share, Unmask, Upload, decode

FORMAT = 1
_PAIR = 2 * shamir.SIZE
_NO_SHARES = b"\xff" * _PAIR  # above the prime, so never a share


@dataclass(frozen=True)
class Secrets:
    """What a device holds from one step to the next. Each field is emptied once it has served."""

    vectors: tuple[NDArray[Any], ...] = ()
    terms: bytes = b""  # of differential privacy
    channel_key: bytes = b""
    mask_key: bytes = b""
    seed: bytes = b""  # of its own mask
    roster: bytes = b""  # the Share step
    channels: bytes = b""  # a key for each holder
    held: bytes = b""  # for each holder, a share of its seed and one of its mask key
    revealed: bytes = b""  # the one Unmask step that it answers

    def to_bytes(self) -> bytes:
        arrays = {field.name: np.frombuffer(getattr(self, field.name), np.uint8) for field in fields(self)[1:]}
        vectors = {f"vector{index}": vector for index, vector in enumerate(self.vectors)}
        return safetensors.numpy.save({"format": np.array([FORMAT, len(vectors)], np.uint32)} | arrays | vectors)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Secrets":
        """None at all, if the bytes are damaged or of another format: the device then drops out of that one sum."""
        try:
            arrays = safetensors.numpy.load(data)
            version, count = arrays["format"].tolist()
            vectors = tuple(arrays[f"vector{index}"] for index in range(count))
            return (
                cls(vectors, *(arrays[one.name].tobytes() for one in fields(cls)[1:])) if version == FORMAT else cls()
            )
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
            return cls()

    def place(self, session: bytes) -> Share:
        roster = decode(self.roster) if self.roster else None
        if not isinstance(roster, Share) or roster.group.session != session:
            raise ProtocolError("it no longer holds its secrets for this sum")
        return roster


def start(vectors: Sequence[NDArray[Any]], terms: bytes) -> tuple[bytes, Secrets]:
    own = Secrets(tuple(vectors), terms, shamir.new_secret(), shamir.new_secret(), shamir.new_secret())
    return public_key(own.channel_key) + public_key(own.mask_key), own


def share(own: Secrets, step: Share) -> tuple[bytes, Secrets]:
    group, holders = step.group, step.group.holders(step.position)
    rank = group.rank(step.position, step.position)
    if not own.channel_key or step.keys[rank] != public_key(own.channel_key) + public_key(own.mask_key):
        raise ProtocolError("it no longer holds its secrets for this sum")
    if len({keys[at : at + KEY] for keys in step.keys for at in (0, KEY)}) < 2 * len(holders):
        raise ProtocolError("two devices of the sum have the same key")
    seeds, keys = (shamir.split(secret, len(holders), group.threshold) for secret in (own.seed, own.mask_key))
    channels = agree(own.channel_key, (keys[:KEY] for keys in step.keys), group.context(b"shares", own.terms))
    sealed = [seal(channels[k], step.position, seeds[k] + keys[k]) for k in range(len(holders)) if k != rank]
    held = seeds[rank] + keys[rank]
    return b"".join(sealed), replace(own, channel_key=b"", roster=step.encode(), channels=b"".join(channels), held=held)


def upload(own: Secrets, step: Upload, integers: Sequence[NDArray[Any]]) -> tuple[list[bytes | memoryview], Secrets]:
    """The answer is in parts, which may lie where the integers did."""
    roster = own.place(step.session)
    group, position, holders = roster.group, roster.position, roster.group.holders(roster.position)
    if not own.seed:
        raise ProtocolError("it has sent its update for this sum already")
    heard = {k: holder for k, holder in enumerate(holders) if holder in step.sealed and holder != position}
    if len(heard) + 1 < group.threshold:
        raise ProtocolError("too few of its neighbours are left to hide its update")
    held = [own.held if holder == position else _NO_SHARES for holder in holders]
    for k, holder in heard.items():
        held[k] = unseal(own.channels[k * KEY : (k + 1) * KEY], holder, step.sealed[holder])

    parts = [*(ring.Part(len(one), width) for one, (width, _) in zip(integers, step.scales, strict=True)), ring.CHECK]
    each = zip([*integers, np.zeros(1)], parts, strict=True)
    vectors = [one.astype(ring.WORDS[part.width], copy=False) for one, part in each]
    ring.apply_mask(vectors, parts, own.seed, add=True)
    keys = agree(own.mask_key, (roster.keys[k][KEY:] for k in heard), group.context(b"masks", own.terms))
    for holder, key in zip(heard.values(), keys, strict=True):
        ring.apply_mask(vectors, parts, key, add=position < holder)
    masked = [ring.packed(vector, part.width) for vector, part in zip(vectors, parts, strict=True)]
    return masked, Secrets(roster=own.roster, held=b"".join(held))


def unmask(own: Secrets, step: Unmask) -> tuple[bytes, Secrets]:
    """Never both shares of one device: its seed's if it is in the sum, and its mask key's if it is not."""
    roster = own.place(step.session)
    group, holders = roster.group, roster.group.holders(roster.position)
    if own.seed or roster.position not in step.survivors:
        raise ProtocolError("its own update is not in this sum")
    if own.revealed not in (b"", step.encode()):
        raise ProtocolError("it has helped to open this sum for another set of devices")
    held = {holder: own.held[k * _PAIR : (k + 1) * _PAIR] for k, holder in enumerate(holders)}
    held = {holder: pair for holder, pair in held.items() if pair != _NO_SHARES}
    if max(step.survivors) >= group.size or not step.survivors.intersection(holders) <= held.keys():
        raise ProtocolError("the sum names a device that took no part")
    if len(step.survivors) < group.least or len(step.survivors.intersection(holders)) < group.threshold:
        raise ProtocolError("too few devices are left to hide its update")
    shares = (pair[: shamir.SIZE] if holder in step.survivors else pair[shamir.SIZE :] for holder, pair in held.items())
    return b"".join(shares), replace(own, revealed=step.encode())
