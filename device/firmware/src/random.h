/* The shuffle and the dropout masks, bit for bit as every other kind of device draws them. */
#ifndef EFL_RANDOM_H
#define EFL_RANDOM_H

#include <stdint.h>

typedef struct {
    uint32_t offsets[4], factors[4], count, next;
    unsigned bits;
} efl_shuffle;

uint32_t efl_mix(uint32_t value);

/* `count` is from 1 to 2^31. Each `count` calls of efl_shuffle_next give every number below it once. */
void efl_shuffle_begin(efl_shuffle *order, uint32_t count, uint32_t seed, uint32_t epoch);
uint32_t efl_shuffle_next(efl_shuffle *order);

/* A number that names a sample by its values. */
uint32_t efl_fingerprint(const float *values, uint32_t count);

uint32_t efl_sample_key(uint32_t seed, uint32_t epoch, uint32_t position);
/* Mask number `index` of a sample. `keep` is the chance of a 1, times 2^24. */
void efl_draw_mask(float *mask, uint32_t size, uint32_t key, uint32_t index, uint32_t keep);

#endif
