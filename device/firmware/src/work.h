/* Doing a task whose blobs are in the blob store, in slices. Times are the board's milliseconds. */
#ifndef EFL_WORK_H
#define EFL_WORK_H

#include "program.h"

/* Forget all that earlier tasks left. */
void efl_work_clear(const edgefl_config *config);

/* With a `problem`, the reply is only that error. The task must stay where it is until the work ends. */
void efl_work_begin(const efl_task *task, const char *problem, uint32_t received, uint32_t now);
/* Do a slice. Returns 0, or at the end the length of the reply, which lies in efl_scratch unless it streams. */
uint32_t efl_work_advance(uint32_t now);
/* Whether the reply comes from efl_sums_bytes. */
bool efl_work_streams(void);

/* Fill in the round and loss of the last training, and what was clipped. */
void efl_work_progress(edgefl_status *status);

#endif
