/* A board without an operating system. Each target has its own board.c and link.ld, and shares the rest. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Memory that the emulator fills with the samples. */
extern uint8_t store_start[];
#define BOARD_STORE ((void *)store_start)
#define BOARD_STORE_SIZE (16u << 20)
#define BOARD_LATER ((void *)(store_start + BOARD_STORE_SIZE / 2))

/* In board.c. */
void board_start(void);
uint32_t board_milliseconds(void);
uint32_t board_ticks(void);
/* Until a byte comes, or for 10 ms at most. */
void board_sleep(void);
void board_log(const char *text);
uint32_t board_semihost(uint32_t operation, const void *argument);
/* The UART: a byte stream to the broker. Its interrupt calls serial_put while there is room, and then waits for
 * board_listen. */
void board_send(uint8_t byte);
void board_listen(void);

/* In serial.c. */
bool serial_is_empty(void);
bool serial_has_room(void);
void serial_put(uint8_t byte);
void board_write(const void *bytes, size_t length);
bool board_read(uint8_t *byte);
void board_log_number(uint32_t number);

/* In startup.c. */
void board_run(void) __attribute__((noreturn));
void board_fault(void) __attribute__((noreturn));
void board_exit(int code) __attribute__((noreturn));
uint32_t board_random(void);
uint32_t board_stack_used(void);

#endif
