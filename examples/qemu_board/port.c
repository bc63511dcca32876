/* A whole port for `stapes profile --port`, on QEMU's mps2-an386. Its counter is a timer, so it measures no cycles. */
#include "stapes_board.h"

#define UART_DATA (*(volatile uint32_t *)0x40004000)
#define UART_STATE (*(volatile uint32_t *)0x40004004)
#define UART_CONTROL (*(volatile uint32_t *)0x40004008)
#define UART_DIVISOR (*(volatile uint32_t *)0x40004010)
#define COUNTER (*(volatile uint32_t *)0x40028018)

enum { SENDER_IS_FULL = 1, RECEIVER_IS_FULL = 2, SEND_AND_RECEIVE = 3 };

uint8_t stapes_port_read(void)
{
    while (!(UART_STATE & RECEIVER_IS_FULL)) {
    }
    return (uint8_t)UART_DATA;
}

void stapes_port_write(uint8_t byte)
{
    while (UART_STATE & SENDER_IS_FULL) {
    }
    UART_DATA = byte;
}

uint32_t stapes_port_cycles(void) { return COUNTER; }

extern uint32_t data_image[], data_start[], data_end[];

/* QEMU's RAM starts as zeros, so only the initial values need copying. They hold any weights that are kept in RAM. */
void reset_handler(void)
{
    for (uint32_t *from = data_image, *to = data_start; to < data_end;) {
        *to++ = *from++;
    }
    UART_DIVISOR = 16;
    UART_CONTROL = SEND_AND_RECEIVE;
    stapes_board_serve();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*reset)(void);
} vectors = {0x20400000, reset_handler};
