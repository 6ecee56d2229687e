#include "survey.h"

#include <math.h>
#include <string.h>

#include "blob_store.h"

static struct {
    efl_question question;
    efl_part part;
    uint32_t position, seen[EDGEFL_CLASSES];
    float loss;
    union {
        double sums[2][EDGEFL_CHANNELS];
        uint32_t correct[EDGEFL_CLASSES];
        float means[EDGEFL_CLASSES][EDGEFL_FEATURES];
    } found;
} survey;

void efl_survey_begin(efl_question question, efl_part part) {
    memset(&survey, 0, sizeof survey);
    survey.question = question;
    survey.part = part;
}

static void add_channel_sums(const float *x) {
    const uint32_t length = EDGEFL_SAMPLE_VALUES / EDGEFL_CHANNELS;
    for (uint32_t channel = 0; channel < EDGEFL_CHANNELS; channel++) {
        double sum = 0, squares = 0;
        for (uint32_t i = 0; i < length; i++) {
            const double value = *x++;
            sum += value;
            squares += value * value;
        }
        survey.found.sums[0][channel] += sum / length;
        survey.found.sums[1][channel] += squares / length;
    }
}

static void add_score(const efl_outputs *outputs, uint32_t label) {
    const float *scores = outputs->scores, top = scores[outputs->best];
    float sum = 0;
    for (uint32_t i = 0; i < EDGEFL_CLASSES; i++) sum += expf(scores[i] - top);
    survey.loss += (logf(sum) + (top - scores[label]) - survey.loss) / (float)survey.position;
    survey.found.correct[label] += outputs->best == label;
}

static void add_features(const efl_outputs *outputs, uint32_t label) {
    float *mean = survey.found.means[label];
    for (uint32_t i = 0; i < EDGEFL_FEATURES; i++)
        mean[i] += (outputs->features[i] - mean[i]) / (float)survey.seen[label];
}

bool efl_survey_advance(void) {
    if (survey.position == efl_samples_in(survey.part)) return false;
    uint32_t label;
    const float *x = efl_sample(survey.part, survey.position++, &label);
    survey.seen[label]++;
    if (survey.question == EFL_CHANNEL_SUMS) add_channel_sums(x);
    if (survey.question == EFL_ACCURACY) add_score(efl_infer(x), label);
    if (survey.question == EFL_CLASS_MEANS) add_features(efl_infer(x), label);
    return true;
}

float efl_survey_loss(void) { return survey.loss; }

static void write_accuracy(efl_writer *out, bool by_label) {
    uint32_t total = 0;
    for (uint32_t label = 0; label < EDGEFL_CLASSES; label++) total += survey.found.correct[label];
    if (by_label)
        efl_write_section(out, EFL_TAG_CORRECT, survey.found.correct, sizeof survey.found.correct);
    else
        efl_write_section(out, EFL_TAG_CORRECT, &total, sizeof total);
}

static void write_class_means(efl_writer *out) {
    uint32_t held = 0;
    for (uint32_t label = 0; label < EDGEFL_CLASSES; label++) held += survey.seen[label] > 0;
    efl_begin_section(out, EFL_TAG_HELD_CLASSES, 4 * held);
    for (uint32_t label = 0; label < EDGEFL_CLASSES; label++)
        if (survey.seen[label]) efl_write(out, &label, sizeof label);
    efl_begin_section(out, EFL_TAG_CLASS_MEANS, 4 * held * EDGEFL_FEATURES);
    for (uint32_t label = 0; label < EDGEFL_CLASSES; label++)
        if (survey.seen[label]) efl_write(out, survey.found.means[label], 4 * EDGEFL_FEATURES);
}

void efl_survey_write(efl_writer *out, bool by_label) {
    if (by_label) efl_write_section(out, EFL_TAG_LABEL_COUNTS, survey.seen, sizeof survey.seen);
    if (survey.question == EFL_CHANNEL_SUMS)
        efl_write_section(out, EFL_TAG_CHANNEL_SUMS, survey.found.sums, sizeof survey.found.sums);
    if (survey.question == EFL_ACCURACY) write_accuracy(out, by_label);
    if (survey.question == EFL_CLASS_MEANS) write_class_means(out);
}
