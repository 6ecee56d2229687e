/* In place of main.c: counts the timer's ticks over a few training steps, and over one prediction for each sample.
 * The store holds a `trial`, whose image's samples repeat to fill the steps. */
#include "../../src/samples.h"
#include "../../src/trainer.h"
#include "../sample_image.h"
#include "board.h"

typedef struct {
    uint32_t batch_size, steps;
    float learning_rate, momentum, weight_decay, proximal, clip, label_offset;
    float given[EFL_GIVEN_VALUES], weights[EDGEFL_WEIGHTS];
} trial;

#define TRIAL ((const trial *)BOARD_STORE)
#define IMAGE ((sample_image *)(TRIAL + 1))

static uint32_t count(void *image) {
    const uint32_t needed = TRIAL->batch_size * TRIAL->steps;
    (void)image;
    return needed < 256 ? 256 : needed; /* the shuffle spends no less on fewer */
}

static uint32_t label(void *image, uint32_t index) { return image_label(image, index % image_count(image)); }

static void values(void *image, uint32_t index, float *x) { image_values(image, index % image_count(image), x); }

static void targets(void *image, uint32_t index, float *y) { image_targets(image, index % image_count(image), y); }

int main(void) {
    static float weights[EDGEFL_WEIGHTS], velocity[EDGEFL_WEIGHTS], scores[EDGEFL_CLASSES], features[EDGEFL_FEATURES];
    const edgefl_config config = {
        .context = IMAGE, .sample_count = count, .sample_label = label, .sample_values = values,
        .sample_targets = targets};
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
    if (efl_samples_open(&config, false, false)) return 2;
    efl_trainer_begin(&trainer);

    const uint32_t start = board_ticks();
    while (efl_trainer_advance(&trainer)) continue;
    const uint32_t trained = board_ticks();
    for (uint32_t i = 0; i < IMAGE->count; i++)
        efl_forward(trainer.start, efl_sample(EFL_TRAINING, i).x, scores, features);
    const uint32_t predicted = board_ticks();

    board_log_number(trained - start);
    board_log(" ");
    board_log_number(predicted - trained);
    return 0;
}
