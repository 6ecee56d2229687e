#include "levels.h"

#include <math.h>
#include <string.h>

static const edgefl_config *board;
static uint32_t clipped;

static float gain_of(uint32_t channel) { return board->reading_gains ? board->reading_gains[channel] : 1; }

static float offset_of(uint32_t channel) { return board->reading_offsets ? board->reading_offsets[channel] : 0; }

float efl_value_of(const efl_example *example, uint32_t place) {
    if (example->x) return example->x[place];
    return example->readings[place] * gain_of(place / EFL_LENGTH) + offset_of(place / EFL_LENGTH);
}

uint32_t efl_levels_clipped(void) { return clipped; }

#if EFL_FROZEN

#define ONE 16384
#define MOST (EDGEFL_REACH * ONE)

/* A level is (count - zero) * factor / 2^shift + rest. Within `limit` of zero, that product fits. */
typedef struct {
    int32_t zero, limit, factor, rest;
    uint8_t shift;
} scale;

static struct {
    bool known;
    float given[2 * EDGEFL_CHANNELS];
    scale scales[EDGEFL_CHANNELS];
} scaling;

static int32_t levels[EDGEFL_SAMPLE_VALUES];

/* NaN gives the bound. */
static float within(float value, float bound) { return value < -bound ? -bound : value < bound ? value : bound; }

static scale scale_of(uint32_t channel, float mean, float deviation) {
    const float centre = (mean - offset_of(channel)) / gain_of(channel), step = ONE * gain_of(channel) / deviation;
    const float zero = rintf(within(centre, 1 << 20)), each = within(step, MOST);
    const float limit = fminf(32768 + fabsf(zero), MOST / fabsf(each) + 2);
    uint8_t shift = 0;
    while (shift < 30 && ldexpf(limit * fabsf(each), shift + 1) < 1 << 30) shift++;
    const float rest = ONE * (zero * gain_of(channel) + offset_of(channel) - mean) / deviation;
    return (scale){(int32_t)zero, (int32_t)limit, (int32_t)rintf(ldexpf(each, shift)),
                   (int32_t)rintf(within(rest, 4 * MOST)), shift};
}

static int32_t bounded(int32_t level) {
    if (level > -MOST && level < MOST) return level;
    clipped++;
    return level < 0 ? -MOST : MOST;
}

static void of_readings(const float *given, const int16_t *counts) {
    if (!scaling.known || memcmp(scaling.given, given, sizeof scaling.given)) {
        for (uint32_t channel = 0; channel < EDGEFL_CHANNELS; channel++)
            scaling.scales[channel] = scale_of(channel, given[channel], given[EDGEFL_CHANNELS + channel]);
        memcpy(scaling.given, given, sizeof scaling.given);
        scaling.known = true;
    }
    int32_t *level = levels;
    for (uint32_t channel = 0; channel < EDGEFL_CHANNELS; channel++) {
        const scale own = scaling.scales[channel];
        for (const int32_t *end = level + EFL_LENGTH; level != end;) {
            const int32_t far = *counts++ - own.zero, near = far < -own.limit  ? -own.limit
                                                             : far < own.limit ? far
                                                                               : own.limit;
            *level++ = bounded(((near * own.factor + (INT32_C(1) << own.shift >> 1)) >> own.shift) + own.rest);
        }
    }
}

static void of_values(const float *given, const float *x) {
    int32_t *level = levels;
    for (uint32_t channel = 0; channel < EDGEFL_CHANNELS; channel++) {
        const float mean = given[channel], factor = 2 * ONE / given[EDGEFL_CHANNELS + channel];
        for (const int32_t *end = level + EFL_LENGTH; level != end;) {
            const int32_t twice = (int32_t)within((*x++ - mean) * factor, 2 * MOST);
            *level++ = bounded((twice + (twice > 0)) >> 1);
        }
    }
}

const int32_t *efl_levels(const float *given, const efl_example *example) {
    if (example->x)
        of_values(given, example->x);
    else
        of_readings(given, example->readings);
    return levels;
}

#endif

void efl_levels_clear(const edgefl_config *config) {
    board = config, clipped = 0;
#if EFL_FROZEN
    scaling.known = false;
#endif
}
