/* What every Cortex-M's board.c has. Define CLOCK and UART_INTERRUPT first. */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SWITCH_UART(base) (REGISTER((base) + UART_INTERRUPT / 32 * 4) = 1u << UART_INTERRUPT % 32)

enum { ENABLE = 0x100, DISABLE = 0x180, PEND = 0x200 };

extern uint32_t stack_end[];
void on_uart(void);

static volatile uint32_t hundredths;

static void switch_uart(uint32_t how) { SWITCH_UART(0xE000E000 + how); }

static void on_tick(void) { hundredths++; }

/* Its interrupt ends board_sleep. */
static void start_ticking(void) {
    SYSTICK_RELOAD = CLOCK / 100 - 1;
    SYSTICK_CONTROL = 7;
}

uint32_t board_milliseconds(void) { return 10 * hundredths; }

uint32_t board_semihost(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

void board_sleep(void) {
    __asm__ volatile("cpsid i" ::: "memory"); /* a byte that comes after the check still ends the wait */
    if (serial_is_empty()) __asm__ volatile("wfi");
    __asm__ volatile("cpsie i" ::: "memory");
}

void on_reset(void) {
#ifdef __ARM_FP
    COPROCESSOR_ACCESS |= 0xFu << 20;
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    board_run();
}

static const struct {
    uint32_t *stack;
    void (*handlers[16 + UART_INTERRUPT])(void);
} VECTORS __attribute__((section(".vectors"), used)) = {
    stack_end,
    {on_reset, board_fault, board_fault, [14] = on_tick, [15 + UART_INTERRUPT] = on_uart},
};
