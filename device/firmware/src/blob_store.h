/* The blobs that the board holds, which make the model of its task. */
#ifndef EFL_BLOB_STORE_H
#define EFL_BLOB_STORE_H

#include "program.h"

/* Takes a download, then the optimiser's velocity, then the reply. So the model stays whole while the next arrives.
 * Under ridge it takes a tile of sums, and between those the task's weights lie at its end. */
extern union efl_room {
    float values[EFL_SCRATCH_VALUES];
    int64_t sums[EFL_SCRATCH_VALUES / 2];
} efl_room;
#define efl_scratch efl_room.values

void efl_store_clear(void);

/* Whether each blob of the task that the board would pull has the size that its program needs. */
bool efl_store_suits(const efl_task *task);
/* A blob that the task needs and the board lacks, or EFL_NO_ROLE. Pull its first `length` bytes into efl_scratch. */
efl_role efl_store_missing(const efl_task *task, uint32_t *length);
/* Take that blob from efl_scratch. False if it does not match its digest. */
bool efl_store_put(const efl_task *task, efl_role role);

void efl_store_drop_weights(void);

/* From now on use these weights in place of the fleet's, unless NULL, and use the prototypes or not. */
void efl_store_choose(const float *own_weights, bool prototypes);
efl_values efl_store_values(void);
const float *efl_store_prototypes(void); /* or NULL */

/* The given constants, to write the board's own into. `fitting` says whether they then suit the weights. */
float *efl_store_given(bool fitting);
/* Whether the chosen values can predict. */
bool efl_store_is_whole(void);
/* Changes whenever the chosen values may have. */
uint32_t efl_store_version(void);
/* Take the given constants, the weights and the prototypes, end to end, in place of all that it holds. */
void efl_store_fill(const uint8_t *values, bool uses_prototypes);

#endif
