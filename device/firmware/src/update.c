#include "update.h"

#include <math.h>
#include <string.h>

#include "blob_store.h"
#include "codec.h"
#include "samples.h"
#include "trainer.h"

#if !EFL_FROZEN

#define DIVERGED "training diverged: the weights are no longer finite. Lower training.learning_rate"
#define TOO_FEW "its update would be of too few samples. It needs more data, or a larger batch_size"
/* Without states, a task is one step. Its change lies so far into the scratch that it can be encoded there. */
#define CHANGE (efl_scratch + (EFL_SCRATCH_VALUES - EDGEFL_WEIGHTS))

/* What a training task left: the board's own weights, or else its update before it was encoded, from which the
 * residual can be worked out again. A task trains in one state and leaves the one it starts from untouched. */
typedef struct {
    uint64_t task; /* 0 while it is being written */
    uint32_t lineage;
    uint8_t bits;
    bool personal;
    float values[EFL_STATES ? EDGEFL_WEIGHTS : 1];
} state;

static state states[EFL_STATES > 1 ? 2 : 1];
static const efl_task *task;
static state *before, *after;
static efl_trainer trainer;

void efl_update_clear(void) { memset(states, 0, sizeof states); }

static state *state_of(uint64_t id) {
    for (unsigned i = 0; EFL_STATES > 1 && i < 2; i++)
        if (id && states[i].task == id) return &states[i];
    return NULL;
}

const float *efl_update_own_weights(const efl_task *asking) {
    const state *left = state_of(asking->after);
    return asking->options & EFL_PERSONAL && left && left->personal ? left->values : NULL;
}

static float *values(void) { return EFL_STATES ? after->values : CHANGE; }

static bool is_personal(void) { return task->options & EFL_PERSONAL; }

void efl_update_begin(const efl_task *own, efl_reply *reply) {
    task = own, before = state_of(task->after);
    after = (before ? before : state_of(task->saved)) == states ? &states[EFL_STATES > 1] : states;
    after->task = 0;
    if (EFL_STATES > 1 && task->after && !before) reply->remarks |= EFL_STATE_LOST;
    trainer = (efl_trainer){
        .training = &task->training,
        .start = efl_store_values(),
        .prototypes = efl_store_prototypes(),
        .weights = values(),
        .velocity = efl_scratch,
    };
    efl_trainer_begin(&trainer);
}

bool efl_update_advance(bool late, efl_reply *reply) {
    if (!efl_trainer_advance(&trainer)) return false;
    if (!late || trainer.left_in_batch || trainer.seen < EDGEFL_MIN_SUMMED) return true;
    reply->remarks |= EFL_CUT_SHORT;
    return false;
}

const char *efl_update_end(efl_reply *reply) {
    float *own = values();
    for (size_t i = 0; i < EDGEFL_WEIGHTS; i++) {
        if (fabsf(own[i]) < 1e18f) continue;
        reply->remarks |= EFL_DIVERGED;
        return DIVERGED;
    }
    if (!is_personal() && (trainer.seen < EDGEFL_MIN_SUMMED || efl_samples_in(EFL_TRAINING) < EDGEFL_MIN_SUMMED))
        return TOO_FEW;
    if (is_personal()) {
        efl_store_choose(own, efl_names(task, EFL_PROTOTYPES));
    } else if (EFL_STATES) {
        for (size_t i = 0; i < EDGEFL_WEIGHTS; i++) own[i] -= trainer.start.weights[i];
        if (before && !before->personal && before->lineage == task->lineage)
            efl_add_residual(own, before->values, EDGEFL_WEIGHTS, before->bits);
    }
    after->task = task->id, after->lineage = task->lineage, after->personal = is_personal();
    after->bits = reply->bits = task->bits;
    reply->samples = efl_samples_in(EFL_TRAINING), reply->steps = trainer.steps, reply->loss = trainer.loss;
    return NULL;
}

void efl_update_write(efl_writer *out) {
    efl_begin_section(out, EFL_TAG_UPDATE, efl_encoded_size(EDGEFL_WEIGHTS, task->bits));
    efl_encode(out, values(), EDGEFL_WEIGHTS, task->bits, EFL_STATES ? 0 : task->training.seed | 1);
}

#endif
