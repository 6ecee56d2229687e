#include "solved.h"

#include <math.h>
#include <string.h>

#include "detector.h"

#if EFL_FROZEN

#define PRODUCTS (EDGEFL_OUTPUTS * EDGEFL_FEATURES)

float efl_trivial(const float *given, const efl_example *example, uint32_t output) {
    if (EDGEFL_OBJECTIVE == EDGEFL_FORECAST) return efl_value_of(example, efl_last_values[output]);
    return given[EFL_TARGET_MEAN_AT + output];
}

/* The coordinator keeps the weights so small that 64 bits hold the sum. */
static float weighed(const float *weights, const int32_t *features) {
    uint64_t sum = 0;
    for (const int32_t *end = features + EDGEFL_FEATURES; features != end;) {
        int32_t weight;
        memcpy(&weight, weights++, sizeof weight);
        sum += (uint64_t)((int64_t)weight * *features++);
    }
    return (float)(int64_t)sum;
}

void efl_solved_scores(efl_values values, const efl_example *example, float *scores) {
    const int32_t *features = efl_features(efl_levels(values.given, example), EDGEFL_FEATURES);
    if (EFL_DETECTS) *scores = efl_detector_score(values, features);
    for (uint32_t i = 0; !EFL_DETECTS && i < EDGEFL_OUTPUTS; i++) {
        const float *biases = values.weights + PRODUCTS, unit = biases[EDGEFL_OUTPUTS];
        scores[i] = weighed(values.weights + i * EDGEFL_FEATURES, features) * unit + biases[i];
        if (!EFL_LABELLED)
            scores[i] = scores[i] * values.given[EFL_TARGET_DEVIATION_AT + i] + efl_trivial(values.given, example, i);
    }
}

/* As `metrics_graph` in edgefl/features/heads.py. */
void efl_metrics(efl_values values, const efl_example *example, const float *scores, float *sums) {
    if (EFL_DETECTS) {
        const bool alarm = *scores > 1, normal = *example->targets < 0.5f, fault = *example->targets > 0.5f;
        const float tallies[] = {*scores, alarm, normal, normal && alarm, fault, fault && alarm};
        memcpy(sums, tallies, EFL_DETECTS * sizeof tallies);
        return;
    }
    *sums = 0;
    for (uint32_t i = 0; !EFL_LABELLED && i < EDGEFL_OUTPUTS; i++) {
        const float target = example->targets[i], known = !isnan(target), error = known ? scores[i] - target : 0;
        const float plain = known ? efl_trivial(values.given, example, i) - target : 0;
        const float tallies[] = {known, error * error, fabsf(error), plain * plain, fabsf(plain)};
        const float scaled = error / values.given[EFL_TARGET_DEVIATION_AT + i];
        *sums += scaled * scaled / EDGEFL_OUTPUTS;
        for (uint32_t row = 0; row < 5; row++) sums[1 + row * EDGEFL_OUTPUTS + i] = tallies[row];
    }
}

#endif
