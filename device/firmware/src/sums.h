/* The reply to FEATURE_SUMS. It is far larger than the RAM, so it is worked out a tile at a time as it is pulled.
 *
 * A board sends all of its sums each time, in place of its earlier ones. So a reset can count no sample twice. */
#ifndef EFL_SUMS_H
#define EFL_SUMS_H

#include "floor.h"

/* Forget what earlier tasks sent. */
void efl_sums_clear(void);
/* Call once the parts are made and the task's constants chosen. It takes all of efl_scratch. */
void efl_sums_begin(const efl_task *task);
/* Take one sample. False once the reply can be offered. */
bool efl_sums_prepare(void);
/* Returns its length. */
uint32_t efl_sums_offer(const efl_reply *reply);

/* Those bytes, which last until the next call. If they are not ready, it does a slice of work and gives NULL. The
 * coordinator holds all before `from`, which lies at most eight chunks back. */
const uint8_t *efl_sums_bytes(uint32_t from, uint32_t offset, uint32_t length);
/* Whether the samples have changed between two tiles, so that the reply is worthless. */
bool efl_sums_are_spoilt(void);

#endif
