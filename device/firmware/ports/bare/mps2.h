/* Arm's MPS2 board. Define UARTS too, the address of the first. The second is the log. */
#include "cortex.h"

typedef volatile struct {
    uint32_t data, state, control, interrupt, divider;
} uart;

typedef volatile struct {
    uint32_t control, value, reload;
} timer;

#define NETWORK ((uart *)UARTS)
#define CONSOLE ((uart *)(UARTS + 0x1000))
#define TIMER ((timer *)(UARTS & 0xF0000000))

enum { BAUD = 115200 };
enum { TRANSMIT_FULL = 1, RECEIVE_FULL = 2 };
enum { TRANSMIT = 1, RECEIVE = 2, RECEIVE_INTERRUPT = 8 };

void board_start(void) {
    NETWORK->divider = CONSOLE->divider = CLOCK / BAUD;
    CONSOLE->control = TRANSMIT;
    NETWORK->control = TRANSMIT | RECEIVE | RECEIVE_INTERRUPT;
    (void)NETWORK->data; /* qemu offers no input until this has been read once */
    switch_uart(ENABLE);
    TIMER->reload = TIMER->value = UINT32_MAX;
    TIMER->control = 1;
    start_ticking();
}

uint32_t board_ticks(void) { return ~TIMER->value; }

void on_uart(void) {
    NETWORK->interrupt = RECEIVE_FULL;
    while (NETWORK->state & RECEIVE_FULL && serial_has_room()) serial_put((uint8_t)NETWORK->data);
}

void board_listen(void) {
    if (NETWORK->state & RECEIVE_FULL) switch_uart(PEND);
}

static void put(uart *port, uint8_t byte) {
    while (port->state & TRANSMIT_FULL) continue;
    port->data = byte;
}

void board_send(uint8_t byte) { put(NETWORK, byte); }

void board_log(const char *text) {
    while (*text) put(CONSOLE, (uint8_t)*text++);
}
