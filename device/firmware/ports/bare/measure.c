/* In place of main.c: counts the timer's ticks over some learning, and over one prediction for each sample. The store
 * holds a `trial`. A network takes a few steps, which the image's samples repeat to fill. Ridge sends all its sums. */
#include "../../src/blob_store.h"
#include "../../src/sums.h"
#include "../../src/trainer.h"
#include "../../src/work.h"
#include "../sample_image.h"
#include "board.h"

typedef struct {
    uint32_t batch_size, steps;
    float learning_rate, momentum, weight_decay, proximal, clip, label_offset;
    float given[EFL_GIVEN_VALUES], weights[EDGEFL_WEIGHTS];
} trial;

#define TRIAL ((const trial *)BOARD_STORE)
#define IMAGE ((sample_image *)(TRIAL + 1))

static edgefl_config config;

#if EFL_FROZEN

static uint32_t learn(void) {
    const efl_task task = {.kind = EFL_FEATURE_SUMS, .roles = 1 << EFL_CLASSES};
    const uint32_t start = board_ticks();
    uint32_t length;
    efl_work_begin(&task, NULL, 0, 0);
    while (!(length = efl_work_advance(0))) continue;
    if (!efl_work_streams()) board_exit(2);
    for (uint32_t at = 0; at < length; at += EDGEFL_CHUNK) {
        const uint32_t from = at - at % (8 * EDGEFL_CHUNK);
        while (!efl_sums_bytes(from, at, length - at < EDGEFL_CHUNK ? length - at : EDGEFL_CHUNK)) continue;
    }
    return board_ticks() - start;
}

#else

static uint32_t count(void *image) {
    const uint32_t needed = TRIAL->batch_size * TRIAL->steps;
    (void)image;
    return needed < 256 ? 256 : needed; /* the shuffle spends no less on fewer */
}

static uint32_t label(void *image, uint32_t index) { return image_label(image, index % image_count(image)); }

static void values(void *image, uint32_t index, float *x) { image_values(image, index % image_count(image), x); }

static void targets(void *image, uint32_t index, float *y) { image_targets(image, index % image_count(image), y); }

static uint32_t learn(void) {
    static float weights[EDGEFL_WEIGHTS], velocity[EDGEFL_WEIGHTS];
    const efl_training training = {
        .epochs = 1,
        .batch_size = TRIAL->batch_size,
        .max_steps = TRIAL->steps,
        .learning_rate = TRIAL->learning_rate,
        .momentum = TRIAL->momentum,
        .weight_decay = TRIAL->weight_decay,
        .proximal = TRIAL->proximal,
        .clip = TRIAL->clip,
        .label_offset = TRIAL->label_offset,
    };
    efl_trainer trainer = {
        .training = &training, .start = {TRIAL->weights, TRIAL->given}, .weights = weights, .velocity = velocity};
    config.sample_count = count, config.sample_label = label;
    config.sample_values = values, config.sample_targets = targets;
    if (efl_samples_open(&config, false, false)) board_exit(2);
    efl_trainer_begin(&trainer);
    const uint32_t start = board_ticks();
    while (efl_trainer_advance(&trainer)) continue;
    return board_ticks() - start;
}

#endif

int main(void) {
    if (!image_attach(&config, IMAGE, BOARD_STORE_SIZE - sizeof(trial))) return 2;
    efl_work_clear(&config);
    efl_store_fill((const uint8_t *)TRIAL->given, false);
    board_log_number(learn());
    efl_store_fill((const uint8_t *)TRIAL->given, false);

    const uint32_t start = board_ticks();
    for (uint32_t i = 0; i < IMAGE->count; i++)
        if (image_predict(IMAGE, i) < 0) return 2;
    const uint32_t predicted = board_ticks();
    board_log(" ");
    board_log_number(predicted - start);
    return 0;
}
