/* A RISC-V core without floating point, as qemu-system-riscv32 -M virt has it. The log goes to the emulator. */
#include "../bare/board.h"

#define UART(offset) (*(volatile uint8_t *)(0x10000000 + (offset)))
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TIME ((volatile uint32_t *)0x0200BFF8)
#define ALARM ((volatile uint32_t *)0x02004000)
#define UART_PRIORITY REGISTER(0x0C000000 + 4 * UART_INTERRUPT)
#define ENABLED REGISTER(0x0C002000)
#define CLAIM REGISTER(0x0C200004)
#define CONTROL(instruction, value) \
    __asm__ volatile(".option push\n .option arch, +zicsr\n" instruction ", %0\n .option pop" ::"r"(value) : "memory")

enum { CLOCK = 10000000, UART_INTERRUPT = 10, SEMIHOST_WRITE = 4 };
enum { DATA = 0, INTERRUPTS = 1, STATE = 5, RECEIVED = 1, SENT = 0x20 };
enum { ALL_INTERRUPTS = 8, OF_THE_TIMER = 0x80, EXTERNAL = 0x800 };

__asm__(".section .vectors, \"ax\"\n .global on_reset\n on_reset: la sp, stack_end\n j board_run\n .text");

/* The timer only ever ends a wait, so any other trap is a fault. */
__attribute__((interrupt, aligned(4))) void on_uart(void) {
    const uint32_t source = CLAIM;
    if (source != UART_INTERRUPT) board_fault();
    while (UART(STATE) & RECEIVED && serial_has_room()) serial_put(UART(DATA));
    UART(INTERRUPTS) = serial_has_room();
    CLAIM = source;
}

void board_listen(void) { UART(INTERRUPTS) = 1; }

void board_start(void) {
    UART_PRIORITY = 1, ENABLED = 1u << UART_INTERRUPT;
    CONTROL("csrw mtvec", on_uart);
    CONTROL("csrs mie", EXTERNAL);
    CONTROL("csrs mstatus", ALL_INTERRUPTS);
    board_listen();
}

static uint64_t now(void) {
    uint32_t high, low;
    do high = TIME[1], low = TIME[0];
    while (high != TIME[1]);
    return (uint64_t)high << 32 | low;
}

uint32_t board_milliseconds(void) { return (uint32_t)(now() / (CLOCK / 1000)); }

uint32_t board_ticks(void) { return TIME[0]; }

void board_sleep(void) {
    const uint64_t end = now() + CLOCK / 100;
    ALARM[1] = (uint32_t)(end >> 32), ALARM[0] = (uint32_t)end;
    CONTROL("csrc mstatus", ALL_INTERRUPTS); /* a byte that comes after the check still ends the wait */
    CONTROL("csrs mie", OF_THE_TIMER);
    if (serial_is_empty()) __asm__ volatile("wfi");
    CONTROL("csrc mie", OF_THE_TIMER);
    CONTROL("csrs mstatus", ALL_INTERRUPTS);
}

void board_send(uint8_t byte) {
    while (!(UART(STATE) & SENT)) continue;
    UART(DATA) = byte;
}

uint32_t board_semihost(uint32_t operation, const void *argument) {
    register uint32_t a0 __asm__("a0") = operation;
    register const void *a1 __asm__("a1") = argument;
    __asm__ volatile(".balign 16\n .option push\n .option norvc\n"
                     "slli x0, x0, 31\n ebreak\n srai x0, x0, 7\n .option pop"
                     : "+r"(a0)
                     : "r"(a1)
                     : "memory");
    return a0;
}

void board_log(const char *text) { board_semihost(SEMIHOST_WRITE, text); }
