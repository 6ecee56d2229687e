import struct

import llvmlite.binding as llvm
import pytest

from edgefl_kernels.training.link import link


def signed(number, bits):
    return number - (number >> bits - 1 << bits)


def loaded_address(code, at):
    """Follows 64-bit Arm code through branches and an ADRP to its first load. Also gives the ADRP's place."""
    while True:
        (word,) = struct.unpack_from("<I", code, at)
        if word >> 26 == 0b000101:
            at += 4 * signed(word & 0x3FFFFFF, 26)
            continue
        if word & 0x9F000000 == 0x90000000:
            place, page = at, (at >> 12) + signed((word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3, 21) << 12
        elif word >> 22 == 0b1011100101:
            return page + 4 * (word >> 10 & 0xFFF), place
        at += 4


@pytest.mark.parametrize("offset", [0xFF4, 0xFF8, 0xFFC, 0x1000])
def test_no_page_address_is_formed_where_a_cortex_a53_gets_it_wrong(offset):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(f"""
@number = internal constant i32 305419896
define i32 @read() prologue [{offset} x i8] zeroinitializer {{
  %number = load volatile i32, ptr @number
  ret i32 %number
}}""")
    target = llvm.Target.from_triple("aarch64-unknown-linux-gnu")
    elf = target.create_target_machine(reloc="pic", codemodel="small").emit_object(module)
    image = link(elf)
    address, place = loaded_address(image.code, image.entries["read"])
    assert struct.unpack_from("<I", image.code, address) == (305419896,)
    assert (place == offset) == (offset not in (0xFF8, 0xFFC))
