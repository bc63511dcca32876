/* The benchmark's own code stands apart from the library's, so that the library's flash can be counted.
   Both regions lie in the MPS3 board's large DDR. The emulator loads RAM itself, so nothing is copied. */
MEMORY
{
    VECTORS (r) : ORIGIN = 0, LENGTH = 1K
    FLASH (rx) : ORIGIN = 0x60000000, LENGTH = 256M
    RAM (rw) : ORIGIN = 0x70000000, LENGTH = 256M
}

ENTRY(reset_handler)

SECTIONS
{
    .vectors : { *(.vectors) } > VECTORS
    .bench : { *bench.o(.text* .*rodata*) *port_*.o(.text* .*rodata*) } > FLASH
    .library_code : ALIGN(32) { *(.text*) } > FLASH
    .library_constants : ALIGN(32) { *(.*rodata*) } > FLASH
    .library_constants_in_ram : { *(.data.*.in_ram) } > RAM
    .ram (NOLOAD) : { stack_limit = .; . += 64K; stack_top = .; *(.*bss*) } > RAM
    /DISCARD/ : { *(.ARM.exidx*) *(.eh_frame*) }
}
