/* The stack lies lowest, so that an overflow corrupts nothing. */
ENTRY(on_reset)
stack_size = DEFINED(stack_size) ? stack_size : 4K;

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.srodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .stack (NOLOAD) : { stack_start = .; . += stack_size; . = ALIGN(16); stack_end = .; } > RAM
    .data : ALIGN(4) { data_start = .; *(.data*) *(.sdata*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss (NOLOAD) : ALIGN(8) { bss_start = .; *(.sbss*) *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > RAM
    data_source = LOADADDR(.data);
}
