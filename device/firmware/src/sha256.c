#include "sha256.h"

#include <string.h>

static const uint32_t FIRST_STATE[8] = {
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
};

static const uint32_t ROUND_CONSTANTS[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static uint32_t rotated(uint32_t x, unsigned by) { return x >> by | x << (32 - by); }

static void compress(efl_hash *hash) {
    uint32_t w[16], v[8]; /* the last 16 words of the schedule, and the working variables a to h */
    memcpy(v, hash->state, sizeof v);
    for (unsigned t = 0; t < 64; t++) {
        if (t < 16) {
            const uint8_t *b = hash->block + 4 * t;
            w[t] = (uint32_t)b[0] << 24 | (uint32_t)b[1] << 16 | (uint32_t)b[2] << 8 | b[3];
        } else {
            const uint32_t far = w[(t - 15) % 16], near = w[(t - 2) % 16];
            w[t % 16] += (rotated(far, 7) ^ rotated(far, 18) ^ far >> 3) + w[(t - 7) % 16] +
                         (rotated(near, 17) ^ rotated(near, 19) ^ near >> 10);
        }
        const uint32_t a = v[0], e = v[4];
        const uint32_t choice = (e & v[5]) ^ (~e & v[6]), majority = (a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]);
        const uint32_t sum =
            v[7] + (rotated(e, 6) ^ rotated(e, 11) ^ rotated(e, 25)) + choice + ROUND_CONSTANTS[t] + w[t % 16];
        v[7] = v[6], v[6] = v[5], v[5] = e, v[4] = v[3] + sum;
        v[3] = v[2], v[2] = v[1], v[1] = a, v[0] = sum + (rotated(a, 2) ^ rotated(a, 13) ^ rotated(a, 22)) + majority;
    }
    for (unsigned i = 0; i < 8; i++) hash->state[i] += v[i];
}

static void add_byte(efl_hash *hash, uint8_t byte) {
    hash->block[hash->length++ % 64] = byte;
    if (hash->length % 64 == 0) compress(hash);
}

void efl_hash_begin(efl_hash *hash) {
    memcpy(hash->state, FIRST_STATE, sizeof FIRST_STATE);
    hash->length = 0;
}

void efl_hash_add(efl_hash *hash, const void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) add_byte(hash, ((const uint8_t *)bytes)[i]);
}

void efl_hash_end(efl_hash *hash, uint8_t digest[EFL_DIGEST]) {
    const uint64_t bits = (uint64_t)hash->length * 8;
    add_byte(hash, 0x80);
    while (hash->length % 64 != 56) add_byte(hash, 0);
    for (int shift = 56; shift >= 0; shift -= 8) add_byte(hash, (uint8_t)(bits >> shift));
    for (unsigned i = 0; i < EFL_DIGEST; i++) digest[i] = (uint8_t)(hash->state[i / 4] >> (24 - 8 * (i % 4)));
}

void efl_digest(const void *bytes, size_t length, uint8_t digest[EFL_DIGEST]) {
    efl_hash hash;
    efl_hash_begin(&hash);
    efl_hash_add(&hash, bytes, length);
    efl_hash_end(&hash, digest);
}

bool efl_same(const uint8_t *digest, const uint8_t *other) { return !memcmp(digest, other, EFL_DIGEST); }
