#include "frozen.h"

#include <string.h>

#include "fixed.h"

#if EFL_FROZEN

#define AT_LEAST_ONE(count) ((count) ? (count) : 1)
#define RIVALS 4
#define STRIDE (EFL_LENGTH + EFL_MARGIN)
#define LEAST_WINS 4295       /* 1e-6 in Q32 */
#define LOG_OF_STILL -1810827 /* of 1e-12, in Q16 */
#define SOURCES (EDGEFL_CHANNELS * (EFL_STRETCHES + EFL_WITH_LAST))

static int32_t features[EDGEFL_FEATURES];

static int32_t mean_of(const int32_t *levels, uint32_t count) {
    int64_t sum = 0;
    for (uint32_t i = 0; i < count; i++) sum += levels[i];
    return (int32_t)efl_scaled(sum, (UINT32_C(1) << 30) / count, 28);
}

/* The inputs are shortened just so far that 32 bits hold each sum. */
static int32_t *add_layer(int32_t *out, const efl_layer *layer, const int32_t *source) {
    static int32_t shortened[AT_LEAST_ONE(EFL_MOST_INPUTS)];
    int32_t largest = 0;
    unsigned shift = 0;
    for (uint32_t i = 0; i < layer->inputs; i++) largest |= source[i] < 0 ? -source[i] : source[i];
    while (largest >> shift >= layer->most) shift++;
    for (uint32_t i = 0; i < layer->inputs; i++) shortened[i] = (source[i] + (INT32_C(1) << shift >> 1)) >> shift;
    const int16_t *weight = layer->weights;
    for (uint32_t unit = 0; unit < layer->units; unit++) {
        int32_t sum = 0;
        for (const int32_t *x = shortened; x != shortened + layer->inputs;) sum += *x++ * *weight++;
        sum = (int32_t)efl_scaled(sum, (int64_t)1 << shift, 14);
        if (layer->biases) sum += layer->biases[unit];
        *out++ = !layer->biases ? sum : EFL_SQUASHES ? efl_tanh(sum) : sum > 0 ? sum : 0;
    }
    return out;
}

static int32_t *add_plain(int32_t *out, const int32_t *levels) {
    static int32_t unmixed[EFL_MIXED ? SOURCES : 1];
    int32_t *source = EFL_MIXED ? unmixed : out;
    for (const int32_t *row = levels; row != levels + EDGEFL_SAMPLE_VALUES; row += EFL_LENGTH)
        for (int32_t i = 0; i < EFL_STRETCHES; i++) {
            const uint32_t count = (uint32_t)(efl_edges[i + 1] - efl_edges[i]);
            *source++ = count == 1 ? 4 * row[efl_edges[i]] : mean_of(row + efl_edges[i], count);
        }
    for (uint32_t channel = 1; EFL_WITH_LAST && channel <= EDGEFL_CHANNELS; channel++)
        *source++ = 4 * levels[channel * EFL_LENGTH - 1];
    return EFL_MIXED ? add_layer(out, efl_layers, unmixed) : source;
}

static struct {
    struct rival {
        uint64_t power, wins;
        int32_t cut, peak;
        uint32_t above, losses;
    } rivals[RIVALS];
    int32_t tie;
} pooled;

static inline void pool(struct rival *own, int32_t output, int32_t top, int32_t bottom) {
    own->power += efl_square(output);
    if (output > own->cut) own->above++;
    if (output > own->peak) own->peak = output;
    if (output > top) own->wins += (uint32_t)output;
    if (output < bottom) own->losses++;
}

void efl_pool(int32_t a, int32_t b, int32_t c, int32_t d) {
    int32_t top = a > b ? a : b, bottom = a > b ? b : a;
    const int32_t high = c > d ? c : d, low = c > d ? d : c;
    top = (top > high ? top : high) - pooled.tie, bottom = (bottom < low ? bottom : low) + pooled.tie;
    if (top < 0) top = 0;
    pool(pooled.rivals, a, top, bottom), pool(pooled.rivals + 1, b, top, bottom);
    pool(pooled.rivals + 2, c, top, bottom), pool(pooled.rivals + 3, d, top, bottom);
}

/* One margin of zeros serves the rows on both its sides. */
static int32_t *add_group(int32_t *out, const efl_group *group, const int32_t *levels) {
    static int32_t rows[EFL_GROUPS ? 3 * STRIDE + EFL_MARGIN : 1];
    for (uint32_t i = 0; EFL_GROUPS && i < group->used; i++) {
        int32_t *row = rows + EFL_MARGIN + i * STRIDE;
        memcpy(row, levels + group->rows[i] % EDGEFL_CHANNELS * EFL_LENGTH, EFL_LENGTH * sizeof *row);
        if (group->rows[i] < EDGEFL_CHANNELS) continue;
        for (uint32_t step = EFL_LENGTH - 1; step; step--) row[step] -= row[step - 1];
        row[0] = 0;
    }
    pooled.tie = group->tie;
    for (uint32_t k = 0; k < RIVALS; k++) pooled.rivals[k] = (struct rival){.cut = group->cuts[k], .peak = INT32_MIN};
    group->filter(rows);
    for (const struct rival *own = pooled.rivals; own != pooled.rivals + RIVALS; own++, out++) {
        out[0] = (int32_t)((own->above * group->of_share + 8192) >> 14);
        out[RIVALS] = efl_logarithm(own->power + group->least_power) - group->log_of_one;
        out[2 * RIVALS] = (int32_t)efl_scaled(own->peak, group->of_peak, 24);
        out[3 * RIVALS] = efl_root((own->wins * group->of_wins >> 16) + LEAST_WINS);
        out[4 * RIVALS] = efl_root((uint64_t)(own->losses * group->of_share) << 2);
    }
    return out + 4 * RIVALS;
}

/* In Q28. */
static uint64_t power_of_changes(const int32_t *row, uint32_t lag, uint64_t *sum) {
    *sum = 0;
    for (uint32_t i = lag; i < EFL_LENGTH; i++) *sum += efl_square(row[i] - row[i - lag]);
    return *sum / (EFL_LENGTH - lag);
}

static int32_t larger_size(int32_t size, int32_t value) { return value > size ? value : -value > size ? -value : size; }

/* A detector's: one channel's level, spreads, peaks and powers, which lie a row of channels apart. */
static void add_statistics(int32_t *out, const int32_t *row) {
    const int32_t mean = (mean_of(row, EFL_LENGTH) + 2) >> 2;
    int32_t furthest = 0, sharpest = 0;
    uint64_t sum = 0;
    for (uint32_t i = 0; i < EFL_LENGTH; i++) {
        sum += efl_square(row[i] - mean), furthest = larger_size(furthest, row[i] - mean);
        if (i > 1) sharpest = larger_size(sharpest, row[i] - 2 * row[i - 1] + row[i - 2]);
    }
    *out = mean_of(row + 2 * EFL_LENGTH / 3, EFL_LENGTH - 2 * EFL_LENGTH / 3);
    *(out += EDGEFL_CHANNELS) = efl_root(16 * (sum / EFL_LENGTH));
    if (EFL_SPREADS > 1) *(out += EDGEFL_CHANNELS) = efl_root(16 * power_of_changes(row, efl_lags[0], &sum));
    if (EFL_PEAKS) *(out += EDGEFL_CHANNELS) = 4 * furthest;
    if (EFL_PEAKS) *(out += EDGEFL_CHANNELS) = 4 * sharpest;
    for (int32_t i = 0; i < EFL_LAGS; i++) {
        power_of_changes(row, efl_lags[i], &sum);
        const int32_t of_one = efl_logarithm((uint64_t)(EFL_LENGTH - efl_lags[i]) << 28);
        *(out += EDGEFL_CHANNELS) = sum ? efl_logarithm(sum) - of_one : LOG_OF_STILL;
    }
}

const int32_t *efl_features(const int32_t *levels, uint32_t wanted) {
    for (uint32_t channel = 0; EFL_LAGS && channel < EDGEFL_CHANNELS; channel++)
        add_statistics(features + channel, levels + channel * EFL_LENGTH);
    if (EFL_LAGS) return features;
    int32_t *out = add_plain(features, levels);
    for (int32_t i = EFL_MIXED; i < EFL_MIXED + EFL_LAYERS && out < features + wanted; i++)
        out = add_layer(out, efl_layers + i, features + efl_layers[i].first);
    for (int32_t i = 0; i < EFL_GROUPS && out < features + wanted; i++) out = add_group(out, efl_groups + i, levels);
    return features;
}

#endif
