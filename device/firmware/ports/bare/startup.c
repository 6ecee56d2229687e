/* From reset to main, and from there to the emulator's end. */
#include "board.h"

#define UNTOUCHED 0xA5A5A5A5u

enum { SEMIHOST_TIME = 0x11, SEMIHOST_EXIT = 0x20, SEMIHOST_ELAPSED = 0x30 };

extern uint32_t stack_start[], stack_end[], data_source[], data_start[], data_end[], bss_start[], bss_end[];

int main(void);

void board_run(void) {
    const uint32_t *source = data_source;
    const uintptr_t in_use = (uintptr_t)__builtin_frame_address(0) - 64;
    for (volatile uint32_t *word = stack_start; (uintptr_t)word < in_use; word++) *word = UNTOUCHED;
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

void board_fault(void) {
    board_log("The processor faulted\n");
    board_exit(3);
}

/* The emulator's clocks stand in for a random number generator. */
uint32_t board_random(void) {
    uint32_t elapsed[2] = {0, 0};
    board_semihost(SEMIHOST_ELAPSED, elapsed);
    return elapsed[0] ^ board_semihost(SEMIHOST_TIME, NULL) << 12;
}

void board_exit(int code) {
    const uint32_t outcome[2] = {0x20026, (uint32_t)code}; /* "the application has ended" */
    for (;;) board_semihost(SEMIHOST_EXIT, outcome);
}
