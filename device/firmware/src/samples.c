#include "samples.h"

#include <math.h>
#include <string.h>

#include "random.h"

#define TEXT(value) #value
#define NUMBER(macro) TEXT(macro)

static const edgefl_config *source;
static uint32_t sizes[2];
static uint8_t held_out[EFL_HOLDS_OUT ? (EDGEFL_MAX_SAMPLES + 7) / 8 : 1]; /* a bit for each sample */
static uint32_t quotas[EDGEFL_CLASSES];
static float values[EDGEFL_SAMPLE_VALUES];

/* In bounds, even if the board has changed a sample since it was checked. */
static uint32_t label_of(uint32_t index) { return source->sample_label(source->context, index) % EDGEFL_CLASSES; }

static uint32_t training_share(uint32_t members) {
    uint32_t held = (uint32_t)rint(EFL_VALIDATION_SHARE * members);
    if (!held) held = 1;
    return held < members ? members - held : 1;
}

/* Each class's first samples train: first in time for a log, and otherwise first in a shuffle. */
static void set_aside(uint32_t count) {
    efl_shuffle order;
    efl_shuffle_begin(&order, count, EFL_SEED, 0);
    memset(held_out, 0, sizeof held_out);
    for (uint32_t label = 0; label < EDGEFL_CLASSES; label++) quotas[label] = training_share(quotas[label]);
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t index = EFL_TIMED ? i : efl_shuffle_next(&order), label = label_of(index);
        if (quotas[label]) {
            quotas[label]--;
        } else {
            held_out[index / 8] |= (uint8_t)(1u << index % 8);
            sizes[EFL_TRAINING]--, sizes[EFL_VALIDATION]++;
        }
    }
}

const char *efl_samples_open(const edgefl_config *config, bool hold_out) {
    const uint32_t count = config->sample_count(config->context);
    source = config;
    sizes[EFL_TRAINING] = count, sizes[EFL_VALIDATION] = 0;
    if (!count || count > INT32_MAX) return "it has no samples";
    if (EFL_HOLDS_OUT && count > EDGEFL_MAX_SAMPLES)
        return "it has over " NUMBER(EDGEFL_MAX_SAMPLES) " samples. Build it with a larger EDGEFL_MAX_SAMPLES";
    memset(quotas, 0, sizeof quotas);
    for (uint32_t index = 0; index < count; index++) {
        const uint32_t label = config->sample_label(config->context, index);
        if (label >= EDGEFL_CLASSES) return "a sample's label is not a position in edgefl_class_names";
        quotas[label]++;
    }
    if (EFL_HOLDS_OUT && hold_out) set_aside(count);
    return NULL;
}

uint32_t efl_samples_in(efl_part part) { return sizes[part]; }

static uint32_t index_of(efl_part part, uint32_t position) {
    static const uint8_t ONES[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    for (uint32_t byte = 0;; byte++) {
        const uint8_t members = part == EFL_VALIDATION ? held_out[byte] : (uint8_t)~held_out[byte];
        const uint32_t here = (uint32_t)ONES[members & 15] + ONES[members >> 4];
        if (position >= here) {
            position -= here;
            continue;
        }
        for (uint32_t bit = 0;; bit++)
            if (members >> bit & 1 && !position--) return 8 * byte + bit;
    }
}

const float *efl_sample(efl_part part, uint32_t position, uint32_t *label) {
    const uint32_t index = EFL_HOLDS_OUT && sizes[EFL_VALIDATION] ? index_of(part, position) : position;
    *label = label_of(index);
    source->sample_values(source->context, index, values);
    return values;
}
