/* Arithmetic for chips without floating point. "Q16" is a number times 2^16. */
#ifndef EFL_FIXED_H
#define EFL_FIXED_H

#include <stdint.h>

#ifdef __ARM_ARCH_6M__ /* it multiplies only into 32 bits, and the compiler's library would take four times as long */
static inline uint64_t efl_square(int32_t value) {
    const uint32_t size = value < 0 ? 0u - (uint32_t)value : (uint32_t)value, high = size >> 16, low = size & 0xFFFF;
    if (!high) return low * low;
    return ((uint64_t)(high * high) << 32 | low * low) + ((uint64_t)(high * low) << 17);
}
#else
static inline uint64_t efl_square(int32_t value) { return (uint64_t)((int64_t)value * value); }
#endif

/* value * factor / 2^shift, to the nearest. The product must fit. */
static inline int64_t efl_scaled(int64_t value, int64_t factor, unsigned shift) {
    return (value * factor + ((int64_t)1 << shift >> 1)) >> shift;
}

/* Of a number below 2^62, rounded down. */
int32_t efl_root(uint64_t value);
/* The natural logarithm of a number above 0, in Q16. */
int32_t efl_logarithm(uint64_t value);
/* From Q16 to Q16. */
int32_t efl_tanh(int32_t value);

#endif
