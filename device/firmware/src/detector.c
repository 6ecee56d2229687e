/* After edgefl_device/tasks/own_detector.py, which gives the reasons for its thresholds. */
#include "detector.h"

#include <math.h>
#include <string.h>

#include "blob_store.h"
#include "fixed.h"
#include "samples.h"

#if EFL_FROZEN && EFL_DETECTS

#define FLEET_MEANS EFL_SQUARES /* among the weights, after a rotation for each block in Q14; then the whitenings */
#define OWN_MEANS EFL_SENT_VALUES
#define OWN_SCALES (OWN_MEANS + EDGEFL_FEATURES)   /* one over each feature's deviation */
#define OWN_FACTORS (OWN_SCALES + EDGEFL_FEATURES) /* on the square of each whitened feature */
#define OWN_LEVELS (OWN_FACTORS + EDGEFL_FEATURES) /* the whitening of a window's levels, which keeps channels apart */
#define LEAST_VARIANCE 1e-10f
#define LEAST_SHRINKAGE 0.001f
#define LONG_TAIL 1.75f
#define ENOUGH_STEPS 30.0f
#define MOST_ALLOWANCE 4

static struct {
    efl_part part;
    uint32_t seen, varied, scored, count, to_score;
    double fleet_thresholds[EFL_BLOCKS];
} fit;

static float centred[EDGEFL_FEATURES], turned[EDGEFL_FEATURES];

static void multiply(uint32_t first, uint32_t size, const float *matrix) {
    for (uint32_t column = 0; column < size; column++) {
        float sum = 0;
        for (uint32_t row = 0; row < size; row++) sum += centred[first + row] * matrix[row * size + column];
        turned[first + column] = sum;
    }
}

static int32_t entry_of(const float *axes) {
    int32_t entry;
    memcpy(&entry, axes, sizeof entry);
    return (int16_t)entry;
}

/* In whole numbers of so few bits that no sum can overflow, since a column of the axes has the length 1. */
static void rotate(uint32_t first, uint32_t size, const float *axes) {
    static int32_t whole[EDGEFL_FEATURES];
    float largest = 1e-6f;
    for (const float *value = centred + first; value != centred + first + size; value++)
        if (fabsf(*value) > largest) largest = fabsf(*value);
    const float factor = (float)(65536 / (efl_root(size) + 1)) / largest, unit = 1 / (16384 * factor);
    for (uint32_t row = 0; row < size; row++) whole[row] = (int32_t)(centred[first + row] * factor);
    for (uint32_t column = 0; column < size; column++) {
        uint32_t sum = 0;
        for (uint32_t row = 0; row < size; row++) sum += (uint32_t)(whole[row] * entry_of(axes + row * size + column));
        turned[first + column] = (float)(int32_t)sum * unit;
    }
}

/* Into `turned`: the board's own standard scores along the fleet's axes, or for the first block by `of_levels`. */
static void turn_as_own(efl_values values, const int32_t *features, const float *of_levels) {
    const float *means = values.given + OWN_MEANS, *scales = values.given + OWN_SCALES, *axes = values.weights;
    for (uint32_t i = 0; i < EDGEFL_FEATURES; i++) centred[i] = ((float)features[i] / 65536 - means[i]) * scales[i];
    for (uint32_t block = 0, first = 0; block < EFL_BLOCKS; first += efl_blocks[block++]) {
        const uint32_t size = efl_blocks[block];
        block || !of_levels ? rotate(first, size, axes) : multiply(first, size, of_levels);
        axes += size * size;
    }
}

static void turn_as_fleet(efl_values values, const int32_t *features) {
    const float *means = values.weights + FLEET_MEANS, *whitening = means + EDGEFL_FEATURES;
    for (uint32_t i = 0; i < EDGEFL_FEATURES; i++) centred[i] = (float)features[i] / 65536 - means[i];
    for (uint32_t block = 0, first = 0; block < EFL_BLOCKS; first += efl_blocks[block++]) {
        multiply(first, efl_blocks[block], whitening);
        whitening += efl_blocks[block] * efl_blocks[block];
    }
}

/* Squared, for each block. `factors` may be NULL. */
static void measure(float *distances, const float *factors) {
    for (uint32_t block = 0, i = 0; block < EFL_BLOCKS; block++) {
        distances[block] = 0;
        for (const uint32_t end = i + efl_blocks[block]; i < end; i++)
            distances[block] += turned[i] * turned[i] * (factors ? factors[i] : 1);
    }
}

static void measure_own(float *distances, efl_values values, const int32_t *features) {
    turn_as_own(values, features, EFL_LAGS ? values.given + OWN_LEVELS : NULL);
    measure(distances, values.given + OWN_FACTORS);
}

float efl_detector_score(efl_values values, const int32_t *features) {
    float distances[EFL_BLOCKS], score = 0;
    measure_own(distances, values, features);
    for (uint32_t block = 0; block < EFL_BLOCKS; block++) score = distances[block] <= score ? score : distances[block];
    return score;
}

void efl_detector_begin(bool judged) {
    fit.part = judged ? EFL_TRAINING : EFL_SUMMED, fit.seen = fit.varied = fit.scored = 0;
    fit.count = efl_samples_in(fit.part);
    fit.to_score = fit.count < EFL_MOST_SCORED ? fit.count : EFL_MOST_SCORED;
    memset(efl_store_given(false) + OWN_MEANS, 0, 3 * EDGEFL_FEATURES * sizeof(float));
    memset(efl_scratch, 0, EDGEFL_FEATURES * sizeof(float));
}

static const int32_t *features_at(uint32_t position) {
    const efl_example example = efl_sample_as_stored(fit.part, position);
    return efl_features(efl_levels(efl_store_values().given, &example), EDGEFL_FEATURES);
}

/* Welford's rule, with the summed squares in the factors' place. */
static void add_to_moments(float *means, float *squares) {
    const int32_t *features = features_at(fit.seen++);
    for (uint32_t i = 0; i < EDGEFL_FEATURES; i++) {
        const float value = (float)features[i] / 65536, gap = value - means[i];
        means[i] += gap / (float)fit.seen;
        squares[i] += gap * (value - means[i]);
    }
}

/* A smooth channel's level may yet wander further than a short history has seen. */
static void end_moments(const float *means, float *scales, float *factors) {
    for (uint32_t i = 0; i < EDGEFL_FEATURES; i++) {
        scales[i] = 1 / sqrtf(fmaxf(factors[i] / (float)fit.count, LEAST_VARIANCE));
        float drift = 1;
        if (EFL_LAGS && i < EDGEFL_CHANNELS) {
            const float between = factors[i] / (float)fit.count, spread = means[EDGEFL_CHANNELS + i];
            const float within = factors[EDGEFL_CHANNELS + i] / (float)fit.count + spread * spread;
            drift = fminf(fmaxf(fminf(1 + between / within, 1 / between), 1), 1e6f);
        }
        factors[i] = 1 / drift;
    }
}

static const int32_t *features_to_score(uint32_t turn) {
    return features_at((uint32_t)((uint64_t)turn * fit.count / fit.to_score));
}

/* The board's own variance along each of the fleet's axes, into efl_scratch. */
static void add_to_variances(void) {
    turn_as_own(efl_store_values(), features_to_score(fit.varied++), NULL);
    for (uint32_t i = 0; i < EDGEFL_FEATURES; i++) efl_scratch[i] += turned[i] * turned[i] / (float)fit.to_score;
}

/* The windows that share no rows. */
static float samples_apart(void) { return fmaxf((float)fit.count / (EFL_OVERLAPS + 1), 3); }

/* The fewer the samples, the further those variances are shrunk toward 1. */
static void set_whitening(float *given) {
    const float *axes = efl_store_values().weights;
    const float share = fmaxf(1 / (samples_apart() * samples_apart()), LEAST_SHRINKAGE);
    for (uint32_t i = 0; i < EDGEFL_FEATURES; i++) {
        efl_scratch[i] = (1 - share) * efl_scratch[i] + share;
        if (!EFL_LAGS || i >= EDGEFL_CHANNELS) given[OWN_FACTORS + i] /= efl_scratch[i];
    }
    for (uint32_t row = 0; EFL_LAGS && row < EDGEFL_CHANNELS; row++)
        for (uint32_t column = 0; column < EDGEFL_CHANNELS; column++) {
            const float *left = axes + row * EDGEFL_CHANNELS, *right = axes + column * EDGEFL_CHANNELS;
            float sum = 0;
            for (uint32_t i = 0; i < EDGEFL_CHANNELS; i++)
                sum += (float)(entry_of(left + i) * entry_of(right + i)) / (1 << 28) / sqrtf(efl_scratch[i]);
            given[OWN_LEVELS + row * EDGEFL_CHANNELS + column] = sum;
        }
}

/* Into efl_scratch, in rising order for each block: its own detector's, then the fleet's. */
static void add_distances(void) {
    const efl_values values = efl_store_values();
    const int32_t *features = features_to_score(fit.scored);
    float distances[2 * EFL_BLOCKS];
    measure_own(distances, values, features);
    turn_as_fleet(values, features);
    measure(distances + EFL_BLOCKS, NULL);
    for (uint32_t list = 0; list < 2 * EFL_BLOCKS; list++) {
        float *sorted = efl_scratch + list * EFL_MOST_SCORED;
        uint32_t place = fit.scored;
        for (; place && sorted[place - 1] > distances[list]; place--) sorted[place] = sorted[place - 1];
        sorted[place] = distances[list];
    }
    fit.scored++;
}

/* The normal distribution's quantile, by formula 26.2.23 of Abramowitz and Stegun. */
static float deviations_at(float quantile) {
    const float t = sqrtf(-2 * logf(1 - fminf(fmaxf(quantile, 0.5f), 0.9999f)));
    return t - (2.515517f + t * (0.802853f + t * 0.010328f)) / (1 + t * (1.432788f + t * (0.189269f + t * 0.001308f)));
}

static float threshold_of(uint32_t list, const float *given) {
    const uint32_t block = list % EFL_BLOCKS;
    const float quantile = fminf(fmaxf(given[EFL_THRESHOLD_AT + 1], 0), 1), width = efl_blocks[block];
    const float rank = quantile * (float)(fit.to_score - 1), *sorted = efl_scratch + list * EFL_MOST_SCORED;
    const float below = sorted[(uint32_t)rank], seen = below + (sorted[(uint32_t)ceilf(rank)] - below) * fmodf(rank, 1);
    const float spread = 2 / (9 * width), root = 1 - spread + deviations_at(quantile) * sqrtf(spread);
    const float apart = samples_apart(), tail = block ? LONG_TAIL : 1;
    float margin = given[EFL_THRESHOLD_AT + 2];
    if (EFL_LAGS && block == EFL_BLOCKS - 1) margin *= fminf(fmaxf(ENOUGH_STEPS / EFL_LENGTH, 1), MOST_ALLOWANCE);
    return margin * fmaxf(seen, tail * width * root * root * root * (apart + 1) / (apart - 1));
}

static void set_thresholds(float *given) {
    float *factor = given + OWN_FACTORS, total = 0;
    for (uint32_t block = 0; block < EFL_BLOCKS; block++) {
        const float threshold = threshold_of(block, given);
        for (const float *end = factor + efl_blocks[block]; factor != end; factor++) *factor /= threshold;
        fit.fleet_thresholds[block] = threshold_of(EFL_BLOCKS + block, given);
        total += threshold;
    }
    efl_store_given(isfinite(total));
}

bool efl_detector_advance(void) {
    if (fit.scored == fit.to_score) return false;
    float *given = efl_store_given(false);
    if (fit.seen < fit.count) {
        add_to_moments(given + OWN_MEANS, given + OWN_FACTORS);
        if (fit.seen == fit.count) end_moments(given + OWN_MEANS, given + OWN_SCALES, given + OWN_FACTORS);
    } else if (fit.varied < fit.to_score) {
        add_to_variances();
        if (fit.varied == fit.to_score) set_whitening(given);
    } else {
        add_distances();
        if (fit.scored == fit.to_score) set_thresholds(given);
    }
    return true;
}

void efl_detector_write(efl_writer *out) {
    efl_write_section(out, EFL_TAG_BLOCK_THRESHOLDS, fit.fleet_thresholds, sizeof fit.fleet_thresholds);
}

#endif
