"""The coordinator's side of secure aggregation, free of I/O. `edgefl_device.privacy.masking` is the other side."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from edgefl.fleet.round import TooFewRepliesError
from edgefl_device.privacy import ring, shamir
from edgefl_device.privacy.ring import Part
from edgefl_device.privacy.steps import KEY, SEALED, Form, Group, Share, Step, Unmask, Upload

# Gives devices, by position, a step and the size of its answer. It yields the answers of that size as they come.
Exchange = Callable[[Mapping[int, tuple[Step, int]]], Iterable[tuple[int, bytes | memoryview]]]


class SpoiltError(TooFewRepliesError):
    """Masks were left in a sum, so some device did not follow the protocol."""


@dataclass(frozen=True)
class MaskedSum:
    """The total of the uploads. Only shares that the devices hold can open it."""

    group: Group
    terms: bytes
    mask_keys: list[bytes]  # public, by position
    shared: frozenset[int]  # whose masks may be in it
    survivors: frozenset[int]  # whose updates are in it
    parts: list[Part]
    total: bytes


def pass_shares(exchange: Exchange, group: Group, keys: Sequence[bytes]) -> dict[int, dict[int, bytes]]:
    """For each device that shared its secrets, what its neighbours sealed for it."""
    holders = [group.holders(position) for position in range(group.size)]
    steps = {
        position: (Share(group, position, [keys[holder] for holder in own]), SEALED * (len(own) - 1))
        for position, own in enumerate(holders)
    }
    answers = {position: bytes(sealed) for position, sealed in exchange(steps)}
    _require(group, answers.keys(), answers.keys())
    inboxes: dict[int, dict[int, bytes]] = {position: {} for position in sorted(answers)}
    for sender, sealed in answers.items():
        for k, holder in enumerate(holder for holder in holders[sender] if holder != sender):
            if holder in inboxes:
                inboxes[holder][sender] = sealed[k * SEALED : (k + 1) * SEALED]
    return inboxes


def collect(
    exchange: Exchange,
    group: Group,
    keys: Sequence[bytes],
    inboxes: Mapping[int, dict[int, bytes]],
    parts: Sequence[Part],
    factors: Sequence[Sequence[float]],
    terms: bytes = b"",
    form: Form = Form.PLAIN,
    units: tuple[float, ...] = (),
) -> MaskedSum:
    """Add up the masked uploads. `factors` scale each device's vectors before it rounds them."""
    widths, parts, survivors = [part.width for part in parts], [*parts, ring.CHECK], set()
    totals, size = _zeros(parts), sum(part.size * part.width for part in parts)
    steps = {
        position: (Upload(group.session, list(zip(widths, factors[position], strict=True)), inbox, form, units), size)
        for position, inbox in inboxes.items()
    }
    for position, upload in exchange(steps):
        add_up(totals, parts, upload)
        survivors.add(position)
    _require(group, survivors, inboxes.keys())
    total = b"".join(ring.packed(one, part.width) for one, part in zip(totals, parts, strict=True))
    return MaskedSum(group, terms, [own[KEY:] for own in keys], frozenset(inboxes), frozenset(survivors), parts, total)


def unmask(exchange: Exchange, masked: MaskedSum) -> list[NDArray[np.int64]]:
    """The sum of the survivors' integers. Asking again is safe, since it can only open the same sum."""
    from edgefl_device.privacy.primitives import agree

    group, parts, totals = masked.group, masked.parts, _zeros(masked.parts)
    add_up(totals, parts, masked.total)
    for owner, shares in _gather_shares(exchange, masked).items():
        secret = shamir.combine(dict(sorted(shares.items())[: group.threshold]))
        if owner in masked.survivors:
            ring.apply_mask(totals, parts, secret, add=False)
            continue
        left = [holder for holder in group.holders(owner) if holder in masked.survivors]
        keys = agree(secret, (masked.mask_keys[holder] for holder in left), group.context(b"masks", masked.terms))
        for holder, key in zip(left, keys, strict=True):
            ring.apply_mask(totals, parts, key, add=owner < holder)
    if totals[-1].any():
        raise SpoiltError("the masks did not cancel, so a device sent wrong shares or a wrong upload")
    return [ring.signed(total, part.width) for total, part in zip(totals[:-1], parts, strict=False)]


def _gather_shares(exchange: Exchange, masked: MaskedSum) -> dict[int, dict[int, bytes]]:
    group, step = masked.group, Unmask(masked.group.session, masked.survivors)
    owners = {one: [owner for owner in group.holders(one) if owner in masked.shared] for one in sorted(step.survivors)}
    found: dict[int, dict[int, bytes]] = {owner: {} for owner in masked.shared}
    for holder, shares in exchange({one: (step, shamir.SIZE * len(own)) for one, own in owners.items()}):
        for k, owner in enumerate(owners[holder]):
            found[owner][group.rank(owner, holder)] = bytes(shares[k * shamir.SIZE : (k + 1) * shamir.SIZE])
    if (fewest := min(map(len, found.values()))) < group.threshold:
        raise TooFewRepliesError(f"{fewest} devices sent their shares, and opening the sum takes {group.threshold}")
    return found


def _require(group: Group, left: Iterable[int], shared: Iterable[int]) -> None:
    left = set(left)
    if len(left) < group.least:
        raise TooFewRepliesError(f"{len(left)} of {group.size} devices are left, and a masked sum needs {group.least}")
    if any(len(left.intersection(group.holders(owner))) < group.threshold for owner in shared):
        raise TooFewRepliesError("too many of one device's neighbours dropped out for its mask to be removed")


def _zeros(parts: Sequence[Part]) -> list[NDArray[np.uint64]]:
    return [np.zeros(part.size, np.uint64) for part in parts]


def add_up(totals: Sequence[NDArray[np.uint64]], parts: Sequence[Part], data: bytes | memoryview) -> None:
    """A value of three bytes is read with the next one's first, which does not count in its ring."""
    ends, padded = accumulate(part.size * part.width for part in parts), bytes(data) + b"\0"
    for total, part, end in zip(totals, parts, ends, strict=True):
        total += np.ndarray(part.size, ring.WORDS[part.width], padded, end - part.size * part.width, part.width)
