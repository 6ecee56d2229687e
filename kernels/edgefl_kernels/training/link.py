"""Lays an ELF object out as one block that runs at any page, so that a device needs no LLVM to load it.

Loading through llvmlite would cost a device about 50 MB. The object may refer to nothing outside itself.
"""

import struct
from typing import NamedTuple

from edgefl_kernels.training.machine import Image

_SYMBOLS, _RELOCATIONS, _ALLOCATED, _FUNCTION = 2, 4, 2, 2
_X86_RELATIVE = (2, 4)
_ARM_PAGE, _ARM_JUMPS, _ARM_RELATIVE = 275, (282, 283), 261
_ARM_BRANCH, _ERRATUM_PLACES = 0x14000000, (0xFF8, 0xFFC)
_ARM_LOW_BITS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # the size of the access, as a power of two


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry: int

    def within(self, elf: bytes) -> bytes:
        return elf[self.offset : self.offset + self.size]


def link(elf: bytes) -> Image:
    (table,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [_Section(*row) for row in struct.iter_unpack("<IIQQQQIIQQ", elf[table : table + 64 * count])]
    block, starts = bytearray(), {}
    for index, section in enumerate(sections):
        if section.flags & _ALLOCATED:
            block += bytes(-len(block) % max(section.alignment, 1))
            starts[index] = len(block)
            block += section.within(elf)

    (listing,) = (section for section in sections if section.kind == _SYMBOLS)
    names, symbols = sections[listing.link].within(elf), []
    for name, info, _, home, value, _ in struct.iter_unpack("<IBBHQQ", listing.within(elf)):
        place = starts[home] + value if home in starts else None
        symbols.append((names[name : names.index(0, name)].decode(), place, info & 15 == _FUNCTION))

    for section in sections:
        if section.kind == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", section.within(elf)):
                name, place, _ = symbols[symbol]
                if place is None:
                    raise ValueError(f"the compiled code needs {name} from outside")
                at = starts[section.info] + offset
                (word,) = struct.unpack_from("<I", block, at)
                if kind == _ARM_PAGE and at & 0xFFF in _ERRATUM_PLACES:
                    at = _detour(block, at)
                struct.pack_into("<I", block, at, _relocated(word, kind, place + addend, at) & 0xFFFFFFFF)
    return Image(bytes(block), {name: place for name, place, function in symbols if function and place is not None})


def _detour(block: bytearray, at: int) -> int:
    """Jump to a new place for this instruction, which is returned, and from there back.

    On a Cortex-A53, as in a Raspberry Pi 3 or Zero 2, an ADRP in a page's last two words can give a load or store that
    follows it the wrong address (erratum 843419). One that a branch follows cannot.
    """
    block += bytes(-len(block) % 4 + 8)
    detour = len(block) - 8
    for source, target in ((at, detour), (detour + 4, at + 4)):
        struct.pack_into("<I", block, source, _relocated(_ARM_BRANCH, _ARM_JUMPS[0], target, source))
    return detour


def _relocated(word: int, kind: int, place: int, at: int) -> int:
    if kind in _X86_RELATIVE or kind == _ARM_RELATIVE:
        return place - at
    if kind in _ARM_JUMPS:
        return word | (place - at) >> 2 & 0x3FFFFFF
    if kind == _ARM_PAGE:
        pages = (place >> 12) - (at >> 12)
        return word | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    if kind in _ARM_LOW_BITS:
        return word | (place & 0xFFF) >> _ARM_LOW_BITS[kind] << 10
    raise ValueError(f"the compiled code has a relocation of kind {kind}")
