/* The task in hand: pulling its blobs, doing it, and offering its reply. Only efl_errand_poll publishes. */
#ifndef EFL_ERRAND_H
#define EFL_ERRAND_H

#include "wire.h"

/* Drop the task in hand, and take any id as new. */
void efl_errand_clear(void);
uint64_t efl_errand_id(void); /* or 0 */
bool efl_errand_is_working(void);
/* The link was cut, so whatever was on its way is lost. */
void efl_errand_hurry(uint32_t now);

void efl_errand_on_task(const efl_task *task, uint32_t now);
void efl_errand_on_ack(uint64_t task);
/* These two return whether the message belonged to the task in hand. */
bool efl_errand_on_chunk(const efl_chunk *chunk, uint32_t now);
bool efl_errand_on_pull(const efl_pull *pull, uint32_t now);

/* True if there may be more to do at once. */
bool efl_errand_poll(uint32_t now);

#endif
