/* The default learner's features in whole numbers (docs/internals/frozen.md). graphs.c has one job's tables. */
#ifndef EFL_FROZEN_H
#define EFL_FROZEN_H

#include "levels.h"

/* Random directions over `inputs` numbers, from `first` on. */
typedef struct {
    const int16_t *weights; /* [units][inputs], Q14 */
    const int32_t *biases;  /* Q16, or NULL */
    int32_t most;           /* the largest input at which no sum overflows */
    uint16_t first, inputs, units;
} efl_layer;

/* Four filters. Their outputs are levels times the root of 60 * used, which the numbers here allow for. */
typedef struct {
    void (*filter)(const int32_t *rows); /* calls efl_pool for each step */
    int32_t cuts[4], tie, log_of_one;
    uint32_t least_power, of_share, of_peak, of_wins; /* factors in Q30, Q24 and Q16 */
    uint16_t rows[3], used;                           /* a row past the channels is that one's differences */
} efl_group;

extern const uint16_t efl_edges[];   /* of the EFL_STRETCHES stretches of a channel */
extern const uint16_t efl_lags[];    /* a detector's EFL_LAGS */
extern const uint16_t efl_blocks[];  /* the sizes of a detector's EFL_BLOCKS */
extern const efl_layer efl_layers[]; /* what mixes the plain values, if EFL_MIXED; then EFL_LAYERS others */
extern const efl_group efl_groups[]; /* EFL_GROUPS */

void efl_pool(int32_t a, int32_t b, int32_t c, int32_t d);

/* At least the first `wanted` features, in Q16 and within 2^30. They last until the next call. */
const int32_t *efl_features(const int32_t *levels, uint32_t wanted);

#endif
