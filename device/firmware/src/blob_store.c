#include "blob_store.h"

#include <math.h>
#include <string.h>

#include "codec.h"

#define SCALING_BYTES (8 * EDGEFL_CHANNELS)
#define WEIGHT_BYTES (4 * EDGEFL_WEIGHTS)
#define PROTOTYPE_BYTES (4 * EDGEFL_PROTOTYPE_VALUES)
#define FROZEN_BYTES (4 * EFL_FROZEN_VALUES)
#define DIFFERENCE_HEAD 8

float efl_scratch[EFL_SCRATCH_VALUES];

static struct {
    float scaling[2 * EDGEFL_CHANNELS], weights[EDGEFL_WEIGHTS];
    float prototypes[EDGEFL_PROTOTYPE_VALUES ? EDGEFL_PROTOTYPE_VALUES : 1];
    uint8_t scaling_digest[EFL_DIGEST], weights_digest[EFL_DIGEST], prototypes_digest[EFL_DIGEST];
    uint8_t bad_difference[EFL_DIGEST];
    const float *own_weights;
    bool has_weights, has_scaling, uses_prototypes;
} store;

static bool same(const uint8_t *digest, const uint8_t *other) { return !memcmp(digest, other, EFL_DIGEST); }

void efl_store_clear(void) { memset(&store, 0, sizeof store); }

bool efl_store_suits(const efl_task *task) {
    const efl_blob *blobs = task->blobs;
    return blobs[EFL_CONSTANTS].length == SCALING_BYTES + FROZEN_BYTES && blobs[EFL_MODEL].length == WEIGHT_BYTES &&
           (!efl_names(task, EFL_PROTOTYPES) || blobs[EFL_PROTOTYPES].length == PROTOTYPE_BYTES);
}

/* The codec of the task's MODEL_DIFFERENCE, by its size, or 0 if the board cannot use it. */
static unsigned difference_bits(const efl_task *task) {
    const efl_blob *difference = &task->blobs[EFL_MODEL_DIFFERENCE];
    if (!store.has_weights || !same(task->blobs[EFL_MODEL_BASE].digest, store.weights_digest) ||
        same(difference->digest, store.bad_difference))
        return 0;
    for (unsigned bits = 4; bits <= 8; bits += 4)
        if (difference->length == DIFFERENCE_HEAD + efl_encoded_size(EDGEFL_WEIGHTS, bits)) return bits;
    return 0;
}

efl_role efl_store_missing(const efl_task *task, uint32_t *length) {
    const efl_blob *blobs = task->blobs;
    efl_role role = EFL_NO_ROLE;
    if (task->kind == EFL_DESCRIBE) return role;
    if (!store.has_scaling || !same(blobs[EFL_CONSTANTS].digest, store.scaling_digest))
        role = EFL_CONSTANTS;
    else if (!store.has_weights || !same(blobs[EFL_MODEL].digest, store.weights_digest))
        role = difference_bits(task) ? EFL_MODEL_DIFFERENCE : EFL_MODEL;
    else if (efl_names(task, EFL_PROTOTYPES) && !same(blobs[EFL_PROTOTYPES].digest, store.prototypes_digest))
        role = EFL_PROTOTYPES;
    *length = role == EFL_CONSTANTS ? SCALING_BYTES : blobs[role].length; /* the frozen values are in flash */
    return role;
}

static void apply_difference(const efl_task *task) {
    const uint8_t *encoded = (const uint8_t *)efl_scratch + DIFFERENCE_HEAD;
    efl_add_encoded(store.weights, encoded, EDGEFL_WEIGHTS, difference_bits(task));
    efl_digest(store.weights, WEIGHT_BYTES, store.weights_digest);
    if (!same(store.weights_digest, task->blobs[EFL_MODEL].digest)) {
        store.has_weights = false;
        memcpy(store.bad_difference, task->blobs[EFL_MODEL_DIFFERENCE].digest, EFL_DIGEST);
    }
}

bool efl_store_put(const efl_task *task, efl_role role) {
    uint8_t digest[EFL_DIGEST];
    efl_hash hash;
    efl_hash_begin(&hash);
    efl_hash_add(&hash, efl_scratch, role == EFL_CONSTANTS ? SCALING_BYTES : task->blobs[role].length);
    if (role == EFL_CONSTANTS) efl_hash_add(&hash, efl_frozen, FROZEN_BYTES);
    efl_hash_end(&hash, digest);
    if (!same(digest, task->blobs[role].digest)) return false;

    if (role == EFL_CONSTANTS) {
        memcpy(store.scaling, efl_scratch, SCALING_BYTES);
        memcpy(store.scaling_digest, digest, EFL_DIGEST);
        store.has_scaling = true;
    } else if (role == EFL_MODEL) {
        memcpy(store.weights, efl_scratch, WEIGHT_BYTES);
        memcpy(store.weights_digest, digest, EFL_DIGEST);
        store.has_weights = true;
    } else if (role == EFL_PROTOTYPES) {
        memcpy(store.prototypes, efl_scratch, task->blobs[role].length);
        memcpy(store.prototypes_digest, digest, EFL_DIGEST);
    } else {
        apply_difference(task);
    }
    return true;
}

void efl_store_choose(const float *own_weights, bool prototypes) {
    store.own_weights = own_weights;
    store.uses_prototypes = prototypes;
}

efl_values efl_store_values(void) {
    return (efl_values){store.own_weights ? store.own_weights : store.weights, store.scaling};
}

const float *efl_store_prototypes(void) {
    return EDGEFL_PROTOTYPE_VALUES && store.uses_prototypes ? store.prototypes : NULL;
}

/* Minus the squared distance, but for a term that all classes share. */
static float nearness(const float *features, const float *prototype) {
    float sum = 0;
    for (size_t i = 0; i < EDGEFL_FEATURES; i++) sum += (2 * features[i] - prototype[i]) * prototype[i];
    return isnan(prototype[0]) ? -1e30f : sum;
}

const efl_outputs *efl_infer(const float *x) {
    static efl_outputs outputs;
    const float *prototypes = efl_store_prototypes();
    efl_forward(efl_store_values(), x, outputs.scores, outputs.features);
    outputs.best = 0;
    for (uint32_t label = 0; label < EDGEFL_CLASSES; label++) {
        if (prototypes) outputs.scores[label] = nearness(outputs.features, prototypes + label * EDGEFL_FEATURES);
        if (outputs.scores[label] > outputs.scores[outputs.best]) outputs.best = label;
    }
    return &outputs;
}

int edgefl_predict(const float *x, float *scores) {
    if (!store.has_weights) return EDGEFL_NO_MODEL;
    const efl_outputs *outputs = efl_infer(x);
    if (scores) memcpy(scores, outputs->scores, sizeof outputs->scores);
    return (int)outputs->best;
}

/* A saved model: "EFLM", u32 format, u32 whether it uses prototypes, the program's digest, the scaling, the weights,
 * the prototypes, and the digest of all that. */
#define SAVED_START "EFLM\1\0\0\0"
#define SAVED_FLAG 8
#define SAVED_PROGRAM 12
#define SAVED_SCALING (SAVED_PROGRAM + EFL_DIGEST)

edgefl_error edgefl_save(void (*write)(void *context, const void *bytes, size_t length), void *context) {
    if (!store.has_weights) return EDGEFL_NO_MODEL;
    const uint32_t uses_prototypes = store.uses_prototypes;
    const struct {
        const void *bytes;
        size_t length;
    } pieces[] = {
        {SAVED_START, SAVED_FLAG},      {&uses_prototypes, sizeof uses_prototypes}, {efl_program_digest, EFL_DIGEST},
        {store.scaling, SCALING_BYTES}, {efl_store_values().weights, WEIGHT_BYTES}, {store.prototypes, PROTOTYPE_BYTES},
    };
    uint8_t digest[EFL_DIGEST];
    efl_hash hash;
    efl_hash_begin(&hash);
    for (size_t i = 0; i < sizeof pieces / sizeof *pieces && pieces[i].length; i++) {
        efl_hash_add(&hash, pieces[i].bytes, pieces[i].length);
        write(context, pieces[i].bytes, pieces[i].length);
    }
    efl_hash_end(&hash, digest);
    write(context, digest, EFL_DIGEST);
    return EDGEFL_OK;
}

edgefl_error edgefl_restore(const void *bytes, size_t length) {
    const uint8_t *saved = bytes;
    uint8_t digest[EFL_DIGEST];
    if (length != EDGEFL_SAVED_BYTES) return EDGEFL_BAD_MODEL;
    efl_digest(saved, length - EFL_DIGEST, digest);
    if (!same(digest, saved + length - EFL_DIGEST) || memcmp(saved, SAVED_START, SAVED_FLAG) ||
        !same(saved + SAVED_PROGRAM, efl_program_digest))
        return EDGEFL_BAD_MODEL;
    efl_store_clear();
    memcpy(store.scaling, saved + SAVED_SCALING, SCALING_BYTES);
    memcpy(store.weights, saved + SAVED_SCALING + SCALING_BYTES, WEIGHT_BYTES);
    memcpy(store.prototypes, saved + SAVED_SCALING + SCALING_BYTES + WEIGHT_BYTES, (size_t){PROTOTYPE_BYTES});
    efl_digest(store.weights, WEIGHT_BYTES, store.weights_digest);
    store.has_weights = true;
    store.uses_prototypes = saved[SAVED_FLAG];
    return EDGEFL_OK;
}
