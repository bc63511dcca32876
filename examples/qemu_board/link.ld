ENTRY(reset_handler)

SECTIONS
{
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    data_image = ALIGN(8);
    .data 0x20000000 : AT(data_image) { data_start = .; *(.data*) . = ALIGN(4); data_end = .; }
    .bss : AT(ADDR(.bss)) { *(.bss*) *(COMMON) }
}
