/* A Cortex-M0, as qemu-system-arm -M microbit has it when it is given more memory. The log goes to the emulator. */
#define CLOCK 16000000
#define UART_INTERRUPT 2
#include "../bare/cortex.h"

#define UART(offset) REGISTER(0x40002000 + (offset))
#define TIMER(offset) REGISTER(0x40008000 + (offset))

enum { START_RECEIVING = 0, START_SENDING = 8, RECEIVED = 0x108, SENT = 0x11C, INTERRUPTS = 0x304, SWITCH = 0x500 };
enum { BYTE_IN = 0x518, BYTE_OUT = 0x51C };
enum { START = 0, CAPTURE = 0x40, WIDTH = 0x508, PRESCALER = 0x510, CAPTURED = 0x540 };
enum { SEMIHOST_WRITE = 4 };

void board_start(void) {
    UART(SWITCH) = 4, UART(START_RECEIVING) = UART(START_SENDING) = 1, UART(INTERRUPTS) = 4;
    switch_uart(ENABLE);
    TIMER(WIDTH) = 3, TIMER(PRESCALER) = 0, TIMER(START) = 1;
    start_ticking();
}

uint32_t board_ticks(void) {
    TIMER(CAPTURE) = 1;
    return TIMER(CAPTURED);
}

void on_uart(void) {
    while (UART(RECEIVED) && serial_has_room()) UART(RECEIVED) = 0, serial_put((uint8_t)UART(BYTE_IN));
    if (!serial_has_room()) switch_uart(DISABLE);
}

void board_listen(void) { switch_uart(ENABLE); }

void board_send(uint8_t byte) {
    UART(BYTE_OUT) = byte;
    while (!UART(SENT)) continue;
    UART(SENT) = 0;
}

void board_log(const char *text) { board_semihost(SEMIHOST_WRITE, text); }
