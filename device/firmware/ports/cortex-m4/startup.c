/* From reset to main. */
#include "board.h"

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define UNTOUCHED 0xA5A5A5A5u

extern uint32_t stack_start[], stack_end[], data_source[], data_start[], data_end[], bss_start[], bss_end[];

int main(void);

void on_reset(void) {
    COPROCESSOR_ACCESS |= 0xFu << 20; /* the FPU */
    __asm__ volatile("dsb\n isb" ::: "memory");
    const uint32_t *source = data_source, *stack_pointer;
    __asm__ volatile("mov %0, sp" : "=r"(stack_pointer));
    for (volatile uint32_t *word = stack_start; word < stack_pointer; word++) *word = UNTOUCHED;
    for (uint32_t *word = data_start; word < data_end; word++) *word = *source++;
    for (uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    board_start();
    board_exit(main());
}

uint32_t board_stack_used(void) {
    const uint32_t *word = stack_start;
    while (word < stack_end && *word == UNTOUCHED) word++;
    return (uint32_t)(stack_end - word) * sizeof *word;
}

static void on_fault(void) {
    board_log("The processor faulted\n");
    board_exit(3);
}

static void on_tick(void) {}

static const struct {
    uint32_t *stack;
    void (*handlers[16])(void);
} VECTORS __attribute__((section(".vectors"), used)) = {
    stack_end,
    {on_reset, on_fault, on_fault, [14] = on_tick, [15] = on_uart},
};
