#include "codec.h"

#include <math.h>
#include <string.h>

#include "random.h"

#define BLOCK 256

static uint32_t blocks(uint32_t count) { return (count + BLOCK - 1) / BLOCK; }

static float largest_code(unsigned bits) { return bits == 8 ? 127.0f : 7.0f; }

/* The scale of the block that begins at `start`. */
static float scale_at(const float *values, uint32_t start, uint32_t count, unsigned bits) {
    float peak = 0;
    for (uint32_t i = start; i < count && i < start + BLOCK; i++)
        if (fabsf(values[i]) > peak) peak = fabsf(values[i]);
    return peak / largest_code(bits);
}

static int code_of(float value, float scale, unsigned bits) {
    const float code = scale > 0 ? rintf(value / scale) : 0, most = largest_code(bits);
    return (int)(code > most ? most : code < -most ? -most : code); /* a denormal scale is too coarse to bound it */
}

/* Rounded before it is added to anything, as on the coordinator: a fused multiply-add would give other bits. */
static float decoded(int code, float scale) {
    volatile float product = (float)code * scale;
    return product;
}

/* Less than half a step either way, which makes rounding right on average. */
static float dithered(const float *values, uint32_t index, float scale, uint32_t seed) {
    return seed ? values[index] + scale * ((float)(efl_mix(efl_mix(seed) + index) >> 8) / (1 << 24) - 0.5f)
                : values[index];
}

uint32_t efl_encoded_size(uint32_t count, unsigned bits) {
    return bits == 32 ? 4 * count : 4 * blocks(count) + (bits == 8 ? count : (count + 1) / 2);
}

void efl_encode(efl_writer *out, const float *values, uint32_t count, unsigned bits, uint32_t seed) {
    if (bits == 32) {
        efl_write(out, values, 4 * count);
        return;
    }
    float scale = 0;
    for (uint32_t start = 0; start < count; start += BLOCK) {
        scale = scale_at(values, start, count, bits);
        efl_write(out, &scale, sizeof scale);
    }
    for (uint32_t i = 0; i < count; i += 8 / bits) {
        if (i % BLOCK == 0) scale = scale_at(values, i, count, bits);
        uint8_t byte = (uint8_t)code_of(dithered(values, i, scale, seed), scale, bits);
        if (bits == 4) {
            const uint8_t high =
                i + 1 < count ? (uint8_t)code_of(dithered(values, i + 1, scale, seed), scale, bits) : 0;
            byte = (uint8_t)((byte & 15) | high << 4);
        }
        efl_write(out, &byte, 1);
    }
}

void efl_add_residual(float *total, const float *values, uint32_t count, unsigned bits) {
    float scale = 0;
    for (uint32_t i = 0; i < count && bits != 32; i++) {
        if (i % BLOCK == 0) scale = scale_at(values, i, count, bits);
        total[i] += values[i] - decoded(code_of(values[i], scale, bits), scale);
    }
}

void efl_add_encoded(float *total, const uint8_t *encoded, uint32_t count, unsigned bits) {
    const uint8_t *codes = encoded + 4 * blocks(count);
    const int sign = 1 << (bits - 1);
    float scale = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (i % BLOCK == 0) memcpy(&scale, encoded + 4 * (i / BLOCK), sizeof scale);
        const int stored = bits == 8 ? codes[i] : codes[i / 2] >> 4 * (i % 2) & 15;
        total[i] += decoded((stored ^ sign) - sign, scale);
    }
}
