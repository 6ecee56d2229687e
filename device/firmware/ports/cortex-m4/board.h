/* Arm's MPS2 board with a Cortex-M4F, as qemu-system-arm -M mps2-an386 has it. A port replaces board.c. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* External RAM, which the emulator fills with the samples. */
#define BOARD_STORE ((void *)0x21000000)
#define BOARD_STORE_SIZE (16u << 20)
#define BOARD_LATER ((void *)0x21800000)

void board_start(void);
uint32_t board_milliseconds(void);
uint32_t board_ticks(void); /* at 25 MHz */
uint32_t board_random(void);
uint32_t board_stack_used(void);
/* Until a byte comes, or for 10 ms at most. */
void board_sleep(void);
void board_exit(int code) __attribute__((noreturn));

/* The first UART: a byte stream to the broker. */
void board_write(const void *bytes, size_t length);
bool board_read(uint8_t *byte);

/* The second UART. */
void board_log(const char *text);
void board_log_number(uint32_t number);

void on_uart(void); /* the first UART's receive interrupt */

#endif
