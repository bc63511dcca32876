# make FIRMWARE=path/to/stapes-out/firmware
include $(FIRMWARE)/stapes.mk

board.elf: port.c $(STAPES_SOURCES) $(STAPES_BOARD_SOURCES)
	arm-none-eabi-gcc -mthumb -mcpu=cortex-m4 -O2 -nostartfiles -T link.ld $(STAPES_INCLUDES) $^ -o $@
