/* Vectors on the wire: float32, or 8 or 4 bits a value with a scale for each 256. Values must be finite. */
#ifndef EFL_CODEC_H
#define EFL_CODEC_H

#include "wire.h"

uint32_t efl_encoded_size(uint32_t count, unsigned bits);
/* With a `seed` other than 0 it rounds at random, for a board that keeps no error feedback. */
void efl_encode(efl_writer *out, const float *values, uint32_t count, unsigned bits, uint32_t seed);

/* total += what `values` lose by being encoded */
void efl_add_residual(float *total, const float *values, uint32_t count, unsigned bits);
/* total += a vector of 8 or 4 bits */
void efl_add_encoded(float *total, const uint8_t *encoded, uint32_t count, unsigned bits);

#endif
