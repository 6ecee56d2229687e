#include "board.h"
#include "edgefl.h"

/* Room for all that one pull brings, however long the main loop is busy. */
static volatile uint8_t ring[EDGEFL_WINDOW * (EDGEFL_CHUNK + 96)];
static volatile uint32_t ring_in, ring_out;

static uint32_t after(uint32_t place) { return place + 1 < sizeof ring ? place + 1 : 0; }

bool serial_is_empty(void) { return ring_in == ring_out; }

bool serial_has_room(void) { return after(ring_in) != ring_out; }

void serial_put(uint8_t byte) {
    ring[ring_in] = byte;
    ring_in = after(ring_in);
}

bool board_read(uint8_t *byte) {
    if (serial_is_empty()) {
        board_listen();
        return false;
    }
    *byte = ring[ring_out];
    ring_out = after(ring_out);
    return true;
}

void board_write(const void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) board_send(((const uint8_t *)bytes)[i]);
}

void board_log_number(uint32_t number) {
    char digits[11] = "", *first = digits + 10;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    board_log(first);
}
