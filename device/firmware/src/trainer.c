/* The samples' gradients add up straight into the velocity, so a batch and momentum share one vector. */
#include "trainer.h"

#include <math.h>
#include <string.h>

#include "dense.h"
#include "samples.h"

void efl_trainer_begin(efl_trainer *trainer) {
    memcpy(trainer->weights, trainer->start.weights, EDGEFL_WEIGHTS * sizeof(float));
    memset(trainer->velocity, 0, EDGEFL_WEIGHTS * sizeof(float));
}

static void step(const efl_trainer *trainer) {
    const efl_recipe *recipe = trainer->recipe;
    const float rate = recipe->learning_rate, momentum = recipe->momentum;
    float *weights = trainer->weights, *velocity = trainer->velocity;
    if (recipe->weight_decay > 0) efl_add_scaled(velocity, weights, recipe->weight_decay, EDGEFL_WEIGHTS);
    if (recipe->proximal > 0)
        for (size_t i = 0; i < EDGEFL_WEIGHTS; i++)
            velocity[i] += recipe->proximal * (weights[i] - trainer->start.weights[i]);
    for (size_t i = 0; i < EDGEFL_WEIGHTS; i++) {
        const float change = velocity[i];
        weights[i] -= rate * change;
        velocity[i] = momentum * change;
    }
}

static efl_example next_example(efl_trainer *trainer) {
    static const float NO_PROTOTYPE[EDGEFL_PROTOTYPE_VALUES ? EDGEFL_FEATURES : 1] = {0};
    const uint32_t position = efl_shuffle_next(&trainer->order);
    efl_example example = {.prototype = NO_PROTOTYPE};
    example.key = efl_sample_key(trainer->recipe->seed, trainer->epoch, position);
    example.x = efl_sample(EFL_TRAINING, position, &example.label);
    if (trainer->prototypes && !isnan(trainer->prototypes[example.label * EDGEFL_FEATURES])) {
        example.prototype = trainer->prototypes + example.label * EDGEFL_FEATURES;
        example.pull = trainer->recipe->prototype_weight / EDGEFL_FEATURES;
    }
    return example;
}

bool efl_trainer_advance(efl_trainer *trainer) {
    const efl_recipe *recipe = trainer->recipe;
    if (!trainer->left_in_epoch) {
        trainer->left_in_epoch = efl_samples_in(EFL_TRAINING);
        efl_shuffle_begin(&trainer->order, trainer->left_in_epoch, recipe->seed, trainer->epoch);
    }
    if (!trainer->left_in_batch) {
        trainer->batch = recipe->batch_size < trainer->left_in_epoch ? recipe->batch_size : trainer->left_in_epoch;
        trainer->left_in_batch = trainer->batch;
    }

    /* Plain SGD on a single sample needs no second pass over the weights. */
    const bool direct = trainer->batch == 1 && !(recipe->momentum + recipe->weight_decay + recipe->proximal > 0);
    const efl_values values = {trainer->weights, trainer->start.scaling};
    const efl_example example = next_example(trainer);
    const float loss = direct ? efl_gradient(values, &example, -recipe->learning_rate, trainer->weights)
                              : efl_gradient(values, &example, 1.0f / (float)trainer->batch, trainer->velocity);
    trainer->loss += (loss - trainer->loss) / (float)++trainer->seen;

    if (!--trainer->left_in_epoch) trainer->epoch++;
    if (--trainer->left_in_batch) return true;
    if (!direct) step(trainer);
    return ++trainer->steps != recipe->max_steps && trainer->epoch < recipe->epochs;
}
