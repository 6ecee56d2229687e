/* SHA-256 (FIPS 180-4), cut to the protocol's 16-byte digest. */
#ifndef EFL_SHA256_H
#define EFL_SHA256_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EFL_DIGEST 16

typedef struct {
    uint32_t state[8], length;
    uint8_t block[64];
} efl_hash;

void efl_hash_begin(efl_hash *hash);
void efl_hash_add(efl_hash *hash, const void *bytes, size_t length);
void efl_hash_end(efl_hash *hash, uint8_t digest[EFL_DIGEST]);
void efl_digest(const void *bytes, size_t length, uint8_t digest[EFL_DIGEST]);

bool efl_same(const uint8_t *digest, const uint8_t *other);

#endif
