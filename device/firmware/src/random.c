#include "random.h"

#include <string.h>

#define GOLDEN UINT32_C(0x9E3779B9)

uint32_t efl_mix(uint32_t value) {
    value = (value ^ value >> 16) * UINT32_C(0x85EBCA6B);
    value = (value ^ value >> 13) * UINT32_C(0xC2B2AE35);
    return value ^ value >> 16;
}

void efl_shuffle_begin(efl_shuffle *order, uint32_t count, uint32_t seed, uint32_t epoch) {
    order->count = count;
    order->next = 0;
    order->bits = 8;
    while (UINT32_C(1) << order->bits < count) order->bits++;
    for (uint32_t turn = 0; turn < 4; turn++) {
        order->offsets[turn] = efl_mix(seed + GOLDEN * (4 * epoch + turn + 1));
        order->factors[turn] = efl_mix(order->offsets[turn]) | 1;
    }
}

uint32_t efl_shuffle_next(efl_shuffle *order) {
    const uint32_t mask = (UINT32_C(1) << order->bits) - 1;
    uint32_t position;
    do {
        position = order->next++;
        for (unsigned turn = 0; turn < 4; turn++) {
            position = (position + order->offsets[turn]) * order->factors[turn] & mask;
            position ^= position >> order->bits / 2;
        }
    } while (position >= order->count);
    return position;
}

uint32_t efl_fingerprint(const float *values, uint32_t count) {
    uint32_t sum = 0, bits;
    for (uint32_t i = 0; i < count; i++) {
        memcpy(&bits, values + i, sizeof bits);
        sum += efl_mix((bits << 1 ? bits : 0) + GOLDEN * (i + 1)); /* -0 is 0 */
    }
    return sum;
}

uint32_t efl_sample_key(uint32_t seed, uint32_t epoch, uint32_t position) {
    return efl_mix(efl_mix(efl_mix(seed) + epoch) + GOLDEN * position);
}

void efl_draw_mask(float *mask, uint32_t size, uint32_t key, uint32_t index, uint32_t keep) {
    const uint32_t stream = efl_mix(key + index + 1);
    for (uint32_t j = 0; j < size; j++) mask[j] = efl_mix(stream + GOLDEN * j) >> 8 < keep ? 1.0f : 0.0f;
}
