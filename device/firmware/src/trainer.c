/* The samples' gradients add up straight into the velocity, so a batch and momentum share one vector. */
#include "trainer.h"

#include <math.h>
#include <string.h>

#include "dense.h"
#include "samples.h"

#if !EFL_FROZEN

#define LEAST_SHARE 1e-8f /* that of a class which the board lacks */
#define OFFSETS (EFL_HEAD_BIAS_AT < 0 ? 1 : EDGEFL_CLASSES)

static float unclipped[EFL_CLIPS ? EDGEFL_WEIGHTS : 1]; /* a batch's gradient, where its length must be known */
static float offsets[OFFSETS];

static bool clips(const efl_training *training) { return EFL_CLIPS && training->clip > 0; }

static bool has_offsets(const efl_training *training) { return EFL_HEAD_BIAS_AT >= 0 && training->label_offset > 0; }

void efl_trainer_begin(efl_trainer *trainer) {
    if (!EFL_STATES) {
        memset(trainer->weights, 0, EDGEFL_WEIGHTS * sizeof(float));
        return;
    }
    for (uint32_t label = 0; has_offsets(trainer->training) && label < OFFSETS; label++) {
        const float share = (float)efl_samples_of(label) / (float)efl_samples_in(EFL_TRAINING);
        offsets[label] = trainer->training->label_offset * logf(fmaxf(share, LEAST_SHARE));
    }
    memset(unclipped, 0, sizeof unclipped);
    memcpy(trainer->weights, trainer->start.weights, EDGEFL_WEIGHTS * sizeof(float));
    memset(trainer->velocity, 0, EDGEFL_WEIGHTS * sizeof(float));
}

static void add_clipped(float *velocity, float longest) {
    const size_t count = sizeof unclipped / sizeof *unclipped;
    float squares = 0;
    for (size_t i = 0; i < count; i++) squares += unclipped[i] * unclipped[i];
    efl_add_scaled(velocity, unclipped, longest / fmaxf(sqrtf(squares), longest), count);
    memset(unclipped, 0, sizeof unclipped);
}

static void step(const efl_trainer *trainer) {
    const efl_training *training = trainer->training;
    const float rate = training->learning_rate, momentum = training->momentum;
    float *weights = trainer->weights, *velocity = trainer->velocity;
    if (clips(training)) add_clipped(velocity, training->clip);
    if (training->weight_decay > 0) efl_add_scaled(velocity, weights, training->weight_decay, EDGEFL_WEIGHTS);
    if (training->proximal > 0)
        for (size_t i = 0; i < EDGEFL_WEIGHTS; i++)
            velocity[i] += training->proximal * (weights[i] - trainer->start.weights[i]);
    for (size_t i = 0; i < EDGEFL_WEIGHTS; i++) {
        const float change = velocity[i];
        weights[i] -= rate * change;
        velocity[i] = momentum * change;
    }
}

static efl_example next_example(efl_trainer *trainer) {
    static const float NO_PROTOTYPE[EDGEFL_PROTOTYPE_VALUES ? EDGEFL_FEATURES : 1] = {0};
    const uint32_t position = efl_shuffle_next(&trainer->order);
    efl_example example = efl_sample(EFL_TRAINING, position);
    example.prototype = NO_PROTOTYPE;
    example.key = efl_sample_key(trainer->training->seed, trainer->epoch, position);
    if (trainer->prototypes && !isnan(trainer->prototypes[example.label * EDGEFL_FEATURES])) {
        example.prototype = trainer->prototypes + example.label * EDGEFL_FEATURES;
        example.pull = trainer->training->prototype_weight / EDGEFL_FEATURES;
    }
    return example;
}

/* The label offset (Menon et al., 2021) is in the head's bias only while the gradient is taken. */
static float add_gradient(const efl_trainer *trainer, efl_values values, const efl_example *example) {
    static float plain[OFFSETS];
    float *total = clips(trainer->training) ? unclipped : trainer->velocity;
    const float scale = 1.0f / (float)trainer->batch;
    if (!has_offsets(trainer->training)) return efl_gradient(values, example, scale, total);
    float *bias = trainer->weights + EFL_HEAD_BIAS_AT;
    memcpy(plain, bias, sizeof plain);
    efl_add_scaled(bias, offsets, 1, OFFSETS);
    const float loss = efl_gradient(values, example, scale, total);
    memcpy(bias, plain, sizeof plain);
    return loss;
}

bool efl_trainer_advance(efl_trainer *trainer) {
    const efl_training *training = trainer->training;
    if (!trainer->left_in_epoch) {
        trainer->left_in_epoch = efl_samples_in(EFL_TRAINING);
        efl_shuffle_begin(&trainer->order, trainer->left_in_epoch, training->seed, trainer->epoch);
    }
    if (!trainer->left_in_batch) {
        trainer->batch = training->batch_size < trainer->left_in_epoch ? training->batch_size : trainer->left_in_epoch;
        trainer->left_in_batch = trainer->batch;
    }

    /* Plain SGD on a single sample, and a single step, need no second pass over the weights. */
    const float extras =
        training->momentum + training->weight_decay + training->proximal + training->clip + training->label_offset;
    const bool direct = !EFL_STATES || (trainer->batch == 1 && !(extras > 0));
    const efl_values values = {EFL_STATES ? trainer->weights : trainer->start.weights, trainer->start.given};
    const efl_example example = next_example(trainer);
    const float rate = training->learning_rate / (float)trainer->batch;
    const float loss =
        direct ? efl_gradient(values, &example, -rate, trainer->weights) : add_gradient(trainer, values, &example);
    trainer->loss += (loss - trainer->loss) / (float)++trainer->seen;

    if (!--trainer->left_in_epoch) trainer->epoch++;
    if (--trainer->left_in_batch) return true;
    if (!direct) step(trainer);
    return ++trainer->steps != training->max_steps && trainer->epoch < training->epochs;
}

#endif
