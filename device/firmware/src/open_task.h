/* The open task: pulling its blobs, doing it, and offering its reply. Only efl_open_task_poll publishes. */
#ifndef EFL_OPEN_TASK_H
#define EFL_OPEN_TASK_H

#include "wire.h"

/* Drop the open task, and take any id as new. */
void efl_open_task_clear(void);
uint64_t efl_open_task_id(void); /* or 0 */
bool efl_open_task_is_working(void);
/* The link was cut, so whatever was on its way is lost. */
void efl_open_task_hurry(uint32_t now);

void efl_open_task_on_task(const efl_task *task, uint32_t now);
void efl_open_task_on_ack(uint64_t task);
/* These two return whether the message belonged to the open task. */
bool efl_open_task_on_chunk(const efl_chunk *chunk, uint32_t now);
bool efl_open_task_on_pull(const efl_pull *pull, uint32_t now);

/* True if there may be more to do at once. */
bool efl_open_task_poll(uint32_t now);

#endif
