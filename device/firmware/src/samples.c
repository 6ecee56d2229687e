#include "samples.h"

#include <math.h>
#include <string.h>

#include "levels.h"
#include "random.h"

#define TEXT(value) #value
#define NUMBER(macro) TEXT(macro)
#define LABELS (EFL_LABELLED ? EDGEFL_CLASSES : 1)
#define MOST_HELD_OUT (256 * (EFL_OVERLAPS + 1u))
#define MAPPED (EFL_HOLDS_OUT || EFL_DETECTS || EFL_FROZEN)
#define LAST_MAP (EFL_OVERLAPS || EFL_DETECTS || EFL_FROZEN ? 1 : 0)
#define BIT(index) (uint8_t)(1u << (index) % 8)

static const edgefl_config *source;
static union {
    float values[EDGEFL_SAMPLE_VALUES];
    int16_t readings[EDGEFL_SAMPLE_VALUES];
} loaded;
static float targets[EFL_LABELLED ? 1 : EDGEFL_OUTPUTS];

/* A bit for each sample. Training has neither bit and validation both. One that is in no part has only the first,
 * and one that ridge sums but does not score only the second. */
static uint8_t maps[LAST_MAP + 1][MAPPED ? (EDGEFL_MAX_SAMPLES + 7) / 8 : 1];
static uint32_t count, sizes[EFL_OTHERS + 1], members[LABELS], trained[LABELS];
static uint32_t next; /* the sample to be set aside by its content */

/* For each class, how far below the job's share its bar for validation has been lowered, and what a pass found. */
static uint32_t lowered[LABELS], least_draws[LABELS];

/* In bounds, even if the board has changed a sample since it was checked. */
static uint32_t label_of(uint32_t index) {
    return EFL_LABELLED ? source->sample_label(source->context, index) % EDGEFL_CLASSES : 0;
}

static void take_from_training(uint32_t index, uint32_t label, bool validates) {
    maps[0][index / 8] |= BIT(index);
    if (validates) maps[LAST_MAP][index / 8] |= BIT(index);
    trained[label]--, sizes[EFL_TRAINING]--, sizes[EFL_VALIDATION] += validates;
}

/* Where a class's validation samples start. They leave training at least one window that none of them overlaps. */
static uint32_t cut_of(uint32_t size, bool screened) {
    uint32_t held = (uint32_t)rint(EFL_VALIDATION_SHARE * size);
    if (!held) held = 1;
    if (screened && held > MOST_HELD_OUT) held = MOST_HELD_OUT; /* drift must not outrun what is learnt */
    return held + EFL_OVERLAPS < size ? size - held : 1 + EFL_OVERLAPS;
}

/* The newest of each class, so that no sample comes back from training as the log grows or slides. */
static void set_aside_by_time(bool screened) {
    uint32_t *seen = least_draws;
    memset(least_draws, 0, sizeof least_draws);
    for (uint32_t index = 0; index < count; index++) {
        const uint32_t label = label_of(index), cut = cut_of(members[label], screened), place = seen[label]++;
        if (cut < members[label] && place + EFL_OVERLAPS >= cut) take_from_training(index, label, place >= cut);
    }
}

/* A sample's own values decide its side, so that it keeps it wherever it is stored. */
static uint32_t draw_of(uint32_t index) {
    const efl_example example = efl_sample_at(index);
    return efl_mix(efl_fingerprint(efl_samples_values(&example), EDGEFL_SAMPLE_VALUES) ^ efl_mix(EFL_SEED));
}

/* A class that would be held out whole trains instead, and its bar stays below those samples from then on. */
static void spare_whole_classes(void) {
    for (uint32_t index = 0; index < count; index++) {
        const uint32_t label = label_of(index);
        if (trained[label]) continue;
        maps[0][index / 8] &= (uint8_t)~BIT(index), maps[LAST_MAP][index / 8] &= (uint8_t)~BIT(index);
    }
    for (uint32_t label = 0; label < LABELS; label++) {
        if (trained[label] || !members[label]) continue;
        lowered[label] = EFL_VALIDATION_BAR - least_draws[label];
        trained[label] = members[label];
        sizes[EFL_TRAINING] += members[label], sizes[EFL_VALIDATION] -= members[label];
    }
}

void efl_samples_clear(void) { memset(lowered, 0, sizeof lowered); }

const char *efl_samples_open(const edgefl_config *config, bool hold_out, bool screened) {
    source = config;
    next = count = sizes[EFL_TRAINING] = config->sample_count(config->context);
    sizes[EFL_VALIDATION] = sizes[EFL_OTHERS] = 0;
    if (!count || count > INT32_MAX) return "it has no samples";
    if (MAPPED && count > EDGEFL_MAX_SAMPLES)
        return "it has over " NUMBER(EDGEFL_MAX_SAMPLES) " samples. Build it with a larger EDGEFL_MAX_SAMPLES";
    memset(members, 0, sizeof members);
    for (uint32_t index = 0; index < count; index++) {
        const uint32_t label = EFL_LABELLED ? config->sample_label(config->context, index) : 0;
        if (label >= LABELS) return "a sample's label is not a position in edgefl_class_names";
        members[label]++;
    }
    memcpy(trained, members, sizeof trained);
    memset(maps, 0, sizeof maps);
    memset(least_draws, 0xff, sizeof least_draws);
    if (EFL_HOLDS_OUT && hold_out && EFL_TIMED) set_aside_by_time(screened);
    if (EFL_HOLDS_OUT && hold_out && !EFL_TIMED) next = 0;
    return NULL;
}

bool efl_samples_advance(void) {
    if (!EFL_HOLDS_OUT || next >= count) return false;
    const uint32_t label = label_of(next), draw = draw_of(next);
    if (draw < least_draws[label]) least_draws[label] = draw;
    if (draw < EFL_VALIDATION_BAR - lowered[label]) take_from_training(next, label, true);
    if (++next == count) spare_whole_classes();
    return true;
}

uint32_t efl_samples_count(void) { return count; }

float efl_samples_verdict(uint32_t index) {
    targets[0] = NAN;
    if (source->sample_targets) source->sample_targets(source->context, index, targets);
    return targets[0];
}

efl_example efl_sample_at(uint32_t index) {
    efl_example example = {.targets = targets, .label = label_of(index)};
    if (source->sample_readings)
        source->sample_readings(source->context, index, loaded.readings), example.readings = loaded.readings;
    else
        source->sample_values(source->context, index, loaded.values), example.x = loaded.values;
    if (!EFL_LABELLED) efl_samples_verdict(index);
    return example;
}

/* From the end, since the readings may lie in the same place. */
const float *efl_samples_values(const efl_example *example) {
    if (example->x) return example->x;
    for (uint32_t place = EDGEFL_SAMPLE_VALUES; place--;) {
        const float value = efl_value_of(example, place);
        memcpy(loaded.values + place, &value, sizeof value);
    }
    return loaded.values;
}

bool efl_samples_is_dropped(uint32_t index) { return MAPPED && maps[0][index / 8] & BIT(index); }

void efl_samples_drop(uint32_t index) {
    if (EFL_DETECTS && !efl_samples_is_dropped(index)) take_from_training(index, 0, false);
}

void efl_samples_move(uint32_t index, efl_part part) {
    if (!efl_samples_is_dropped(index)) take_from_training(index, label_of(index), false);
    if (part == EFL_NO_PART) return;
    maps[LAST_MAP][index / 8] |= BIT(index);
    if (part == EFL_OTHERS) maps[0][index / 8] &= (uint8_t)~BIT(index);
    sizes[EFL_VALIDATION] += part == EFL_VALIDATION, sizes[EFL_OTHERS]++;
}

uint32_t efl_samples_in(efl_part part) {
    return part < EFL_SUMMED ? sizes[part] : sizes[EFL_TRAINING] + sizes[EFL_OTHERS];
}

uint32_t efl_samples_of(uint32_t label) { return trained[label]; }

static uint8_t members_of(efl_part part, uint32_t byte) {
    const unsigned first = maps[0][byte], second = maps[LAST_MAP][byte];
    if (part == EFL_TRAINING) return (uint8_t)~(first | second);
    return (uint8_t)(part == EFL_VALIDATION ? first & second : part == EFL_OTHERS ? second : ~first | second);
}

static uint32_t index_of(efl_part part, uint32_t position) {
    static const uint8_t ONES[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    for (uint32_t byte = 0; byte < sizeof *maps; byte++) {
        const uint8_t bits = members_of(part, byte);
        const uint32_t here = (uint32_t)ONES[bits & 15] + ONES[bits >> 4];
        if (position >= here) {
            position -= here;
            continue;
        }
        for (uint32_t bit = 0;; bit++)
            if (bits >> bit & 1 && !position--) return 8 * byte + bit;
    }
    return 0;
}

efl_example efl_sample_as_stored(efl_part part, uint32_t position) {
    return efl_sample_at(MAPPED && sizes[EFL_TRAINING] < count ? index_of(part, position) : position);
}

efl_example efl_sample(efl_part part, uint32_t position) {
    efl_example example = efl_sample_as_stored(part, position);
    example.x = efl_samples_values(&example);
    return example;
}
