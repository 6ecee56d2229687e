/* SGD over the training part, one sample at a time, with the same steps as a device that takes whole batches. */
#ifndef EFL_TRAINER_H
#define EFL_TRAINER_H

#include "program.h"
#include "random.h"

typedef struct {
    const efl_training *training;
    efl_values start;
    const float *prototypes; /* or NULL */
    float *weights, *velocity; /* without EFL_STATES it takes one step, and `weights` gets only their change */

    efl_shuffle order;
    uint32_t epoch, left_in_epoch, left_in_batch, batch, steps, seen;
    float loss; /* the mean so far */
} efl_trainer;

/* Set the fields above `order` first, and zero the rest. */
void efl_trainer_begin(efl_trainer *trainer);
/* Take one sample. False after the last. */
bool efl_trainer_advance(efl_trainer *trainer);

#endif
