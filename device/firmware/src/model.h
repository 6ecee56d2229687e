/* The model that the board predicts with: the last that was handed over or restored, or else the one in training. */
#ifndef EFL_MODEL_H
#define EFL_MODEL_H

#include "blob_store.h"

typedef struct {
    float scores[EDGEFL_OUTPUTS], features[EFL_HIDDEN];
    uint32_t best;
} efl_outputs;

/* Run the task's model on a sample. The result lasts until the next call, or the next prediction. */
const efl_outputs *efl_infer(const efl_example *example);
/* As edgefl_predict. */
int efl_predict(efl_example example, float *scores);

void efl_model_clear(void);
/* Predict with the task's model from now on. False, and nothing changes, if it is broken. */
bool efl_model_keep(edgefl_origin origin, uint32_t round);
/* Another coordinator has spoken, so what was kept is no longer the newest. */
void efl_model_age(void);
/* Fill in where the model came from. */
void efl_model_describe(edgefl_status *status);

#endif
