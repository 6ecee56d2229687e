#include "own.h"

#include <math.h>

#include "detector.h"
#include "model.h"
#include "survey.h"

#define LEAST_THRESHOLD 1e-12f

static struct {
    bool scaling, detects;
    uint32_t scored, count;
} own;

void efl_own_begin(bool with_threshold, bool judged) {
    const uint32_t samples = efl_samples_in(EFL_TRAINING);
    own.scaling = EFL_OWN_SCALING && samples, own.scored = 0;
    own.detects = EFL_FROZEN && EFL_DETECTS && with_threshold;
    if (EFL_FROZEN && EFL_DETECTS && with_threshold) efl_detector_begin(judged);
    own.count = EFL_FROZEN || !EFL_DETECTS || !with_threshold ? 0
                : samples < EFL_MOST_SCORED                   ? samples
                                                              : EFL_MOST_SCORED;
    if (EFL_OWN_SCALING) efl_survey_begin(EFL_CHANNEL_SUMS, EFL_TRAINING);
    if (EFL_DETECTS) efl_store_given(false)[EFL_THRESHOLD_AT] = 1;
}

/* A constant channel gets a deviation that does no harm. */
static void set_scaling(void) {
    float *given = efl_store_given(!EFL_DETECTS);
    const double *sums = efl_survey_channel_sums(), count = efl_samples_in(EFL_TRAINING);
    for (uint32_t channel = 0; channel < EDGEFL_CHANNELS; channel++) {
        const double mean = sums[channel] / count;
        const double deviation = sqrt(fmax(sums[EDGEFL_CHANNELS + channel] / count - mean * mean, 0));
        const bool constant = deviation <= fmax(5e-7 * fabs(mean), 1e-30);
        given[channel] = (float)mean;
        given[EDGEFL_CHANNELS + channel] = (float)(constant ? fmax(fabs(mean), 1) : deviation);
    }
}

/* Into efl_scratch, in rising order. */
static void score_next(void) {
    const uint32_t position = (uint32_t)((uint64_t)own.scored * efl_samples_in(EFL_TRAINING) / own.count);
    const efl_example example = efl_sample(EFL_TRAINING, position);
    const float error = efl_infer(&example)->scores[0];
    uint32_t place = own.scored++;
    for (; place && (efl_scratch[place - 1] > error || isnan(efl_scratch[place - 1])); place--)
        efl_scratch[place] = efl_scratch[place - 1];
    efl_scratch[place] = error;
}

static void set_threshold(void) {
    const bool finite = isfinite(efl_scratch[own.count - 1]);
    float *threshold = efl_store_given(finite) + EFL_THRESHOLD_AT;
    const float quantile = threshold[1], margin = threshold[2];
    const double rank = fmin(fmax(ceil((double)quantile * own.count - 0.001), 1), own.count);
    *threshold = finite ? fmaxf(margin * efl_scratch[(uint32_t)rank - 1], LEAST_THRESHOLD) : NAN;
}

bool efl_own_advance(void) {
    if (EFL_OWN_SCALING && own.scaling) {
        if (!(own.scaling = efl_survey_advance())) set_scaling();
        return true;
    }
    if (EFL_FROZEN && EFL_DETECTS) return own.detects && efl_detector_advance();
    if (!EFL_DETECTS || own.scored == own.count) return false;
    score_next();
    if (own.scored == own.count) set_threshold();
    return true;
}
