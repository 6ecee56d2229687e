#include "board.h"

#include "edgefl.h"

typedef volatile struct {
    uint32_t data, state, control, interrupt, divider;
} uart;

typedef volatile struct {
    uint32_t control, value, reload;
} timer;

#define NETWORK ((uart *)0x40004000)
#define CONSOLE ((uart *)0x40005000)
#define TIMER ((timer *)0x40000000)
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define HUNDREDTHS REGISTER(0x40028014)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define ENABLED_INTERRUPTS REGISTER(0xE000E100)
#define PENDING_INTERRUPTS REGISTER(0xE000E200)

enum { CLOCK = 25000000, BAUD = 115200 };
enum { TRANSMIT_FULL = 1, RECEIVE_FULL = 2 };
enum { TRANSMIT = 1, RECEIVE = 2, RECEIVE_INTERRUPT = 8 };
enum { SEMIHOST_TIME = 0x11, SEMIHOST_EXIT = 0x20, SEMIHOST_ELAPSED = 0x30 };

/* Room for all that one pull brings, however long the main loop is busy. */
static volatile uint8_t ring[EDGEFL_WINDOW * EDGEFL_MAX_PAYLOAD];
static volatile uint32_t ring_in, ring_out;

static uint32_t semihost(uint32_t operation, void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

void board_start(void) {
    NETWORK->divider = CONSOLE->divider = CLOCK / BAUD;
    CONSOLE->control = TRANSMIT;
    NETWORK->control = TRANSMIT | RECEIVE | RECEIVE_INTERRUPT;
    (void)NETWORK->data; /* qemu offers no input until this has been read once */
    ENABLED_INTERRUPTS = 1;
    TIMER->reload = TIMER->value = UINT32_MAX;
    TIMER->control = 1;
    SYSTICK_RELOAD = CLOCK / 100 - 1;
    SYSTICK_CONTROL = 7; /* count the core's clock, and interrupt: that ends board_sleep */
}

uint32_t board_milliseconds(void) { return 10 * HUNDREDTHS; }

uint32_t board_ticks(void) { return ~TIMER->value; }

/* This board has no random number generator, so the emulator's clocks stand in. */
uint32_t board_random(void) {
    uint32_t elapsed[2] = {0, 0};
    semihost(SEMIHOST_ELAPSED, elapsed);
    return elapsed[0] ^ semihost(SEMIHOST_TIME, NULL) << 12;
}

void board_exit(int code) {
    uint32_t outcome[2] = {0x20026, (uint32_t)code}; /* "the application has ended" */
    for (;;) semihost(SEMIHOST_EXIT, outcome);
}

void on_uart(void) {
    NETWORK->interrupt = RECEIVE_FULL;
    while (NETWORK->state & RECEIVE_FULL && (ring_in + 1) % sizeof ring != ring_out) {
        ring[ring_in] = (uint8_t)NETWORK->data;
        ring_in = (ring_in + 1) % sizeof ring;
    }
}

bool board_read(uint8_t *byte) {
    if (ring_out == ring_in) {
        if (NETWORK->state & RECEIVE_FULL) PENDING_INTERRUPTS = 1; /* a byte that found the ring full */
        return false;
    }
    *byte = ring[ring_out];
    ring_out = (ring_out + 1) % sizeof ring;
    return true;
}

void board_sleep(void) {
    __asm__ volatile("cpsid i" ::: "memory"); /* a byte that comes after the check still ends the wait */
    if (ring_out == ring_in) __asm__ volatile("wfi");
    __asm__ volatile("cpsie i" ::: "memory");
}

static void put(uart *port, uint8_t byte) {
    while (port->state & TRANSMIT_FULL) continue;
    port->data = byte;
}

void board_write(const void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) put(NETWORK, ((const uint8_t *)bytes)[i]);
}

void board_log(const char *text) {
    while (*text) put(CONSOLE, (uint8_t)*text++);
}

void board_log_number(uint32_t number) {
    uint32_t unit = 1;
    while (number / unit >= 10) unit *= 10;
    for (; unit; unit /= 10) put(CONSOLE, (uint8_t)('0' + number / unit % 10));
}
