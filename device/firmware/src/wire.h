/* The protocol's messages, as docs/internals/protocol.md lays them out. */
#ifndef EFL_WIRE_H
#define EFL_WIRE_H

#include <stdbool.h>

#include "sha256.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "edgefl copies numbers to and from the wire as they are, which needs a little-endian processor"
#endif

enum { EFL_READY = 1, EFL_RECONNECTED = 2, EFL_LEAVING = 4 };
enum { EFL_RUNNING, EFL_FINISHED, EFL_FAILED, EFL_REFUSED, EFL_STOPPED };
enum { EFL_DESCRIBE = 1, EFL_TRAIN, EFL_EVALUATE, EFL_CLASS_STATISTICS, EFL_KEEP_MODEL, EFL_FEATURE_SUMS = 7 };
enum {
    EFL_WITH_LABEL_COUNTS = 1,
    EFL_WITH_CHANNEL_SUMS = 2,
    EFL_PERSONAL = 4,
    EFL_ON_TRAINING_PART = 8,
    EFL_WITH_FEATURE_SCATTER = 16,
    EFL_WITH_CLASS_MEANS = 32,
    EFL_INTERIM = 64,
    EFL_WITH_TARGET_SUMS = 128,
    EFL_WITH_PREDICTIONS = 256,
    EFL_ALL_SUMS = 512
};
typedef enum {
    EFL_NO_ROLE,
    EFL_CLASSES,
    EFL_COLUMNS,
    EFL_PROGRAM,
    EFL_CONSTANTS,
    EFL_MODEL,
    EFL_MODEL_BASE,
    EFL_MODEL_DIFFERENCE,
    EFL_CONTROL,
    EFL_PROTOTYPES,
    EFL_SHARED_SAMPLES,
    EFL_HISTOGRAM_SCALE,
    EFL_MODEL_FILE,
    EFL_ROLES
} efl_role;
enum { EFL_PIXELS = 1, EFL_STATE_LOST = 2, EFL_CUT_SHORT = 4, EFL_OWN_FAULT = 32, EFL_DIVERGED = 64 };
typedef enum {
    EFL_TAG_ERROR = 1,
    EFL_TAG_NOTE = 2,
    EFL_TAG_SHAPE = 3,
    EFL_TAG_CLASSES = 4,
    EFL_TAG_COLUMNS = 5,
    EFL_TAG_LABEL_COUNTS = 6,
    EFL_TAG_CHANNEL_SUMS = 7,
    EFL_TAG_UPDATE = 9,
    EFL_TAG_CORRECT = 12,
    EFL_TAG_HELD_CLASSES = 13,
    EFL_TAG_CLASS_MEANS = 14,
    EFL_TAG_METRICS = 16,
    EFL_TAG_TARGET_SUMS = 17,
    EFL_TAG_PREDICTIONS = 19,
    EFL_TAG_FEATURE_SUMS = 22,
    EFL_TAG_BLOCK_THRESHOLDS = 25,
    EFL_TAG_ALL_SUMS = 27,
    EFL_TAG_HELD_BACK = 28,
    EFL_TAG_NOTHING_NEW = 29,
    EFL_TAG_OTHER_SUMS = 35,
    EFL_TAG_DIGEST = 36
} efl_tag;
enum { EFL_IMPOSSIBLE_VALUES = 6 }; /* a note's code */

typedef struct {
    const uint8_t *bytes;
    size_t length;
} efl_span;

/* What does not fit is left out, and sets `full`. */
typedef struct {
    uint8_t *bytes;
    size_t capacity, length;
    bool full;
} efl_writer;

typedef struct {
    uint64_t task, memory;
    uint32_t boot, session, max_chunk;
    efl_span capabilities;
    const uint8_t *program;
    const char *model;
    uint8_t presence;
} efl_hello;

typedef struct {
    uint64_t run;
    uint32_t session;
    uint16_t heartbeat;
    uint8_t status;
    efl_span text;
} efl_welcome;

typedef struct {
    uint8_t digest[EFL_DIGEST];
    uint32_t offset, length, chunk;
} efl_pull;

typedef struct {
    uint8_t digest[EFL_DIGEST];
    uint32_t offset;
    efl_span data;
} efl_chunk;

typedef struct {
    uint8_t digest[EFL_DIGEST];
    uint32_t length;
} efl_blob;

typedef struct {
    uint32_t boot;
    uint8_t settled;
} efl_claim;

typedef struct {
    uint32_t seed, epochs, batch_size, max_steps;
    float learning_rate, momentum, weight_decay, proximal, prototype_weight, clip, label_offset;
    uint8_t optimizer, crop, flip;
} efl_training;

typedef struct {
    uint64_t id, after, saved;
    uint32_t round, lineage, herding_kib;
    float seconds, keep;
    uint16_t options, roles; /* a bit for each role that `blobs` holds */
    uint8_t kind, bits, selector;
    efl_training training;
    efl_blob blobs[EFL_ROLES];
} efl_task;

typedef struct {
    uint64_t task;
    uint32_t samples, steps, memory_kib;
    float loss, seconds, temperature, power;
    uint8_t remarks, bits;
} efl_reply;

static inline bool efl_names(const efl_task *task, efl_role role) { return task->roles >> role & 1; }

bool efl_is_of_other_version(efl_span message);

/* Each is false for a malformed message. Spans point into the message. */
bool efl_read_welcome(efl_span message, efl_welcome *welcome);
bool efl_read_task(efl_span message, efl_task *task);
bool efl_read_pull(efl_span message, efl_pull *pull);
bool efl_read_chunk(efl_span message, efl_chunk *chunk);
bool efl_read_claim(efl_span message, efl_claim *claim);
bool efl_read_ack(efl_span message, uint64_t *task);

void efl_write_hello(efl_writer *out, const efl_hello *hello);
void efl_write_pull(efl_writer *out, const efl_pull *pull);
void efl_write_chunk(efl_writer *out, const efl_chunk *chunk);
void efl_write_offer(efl_writer *out, uint64_t task, const efl_blob *reply);
void efl_write_ack(efl_writer *out, uint64_t task);
void efl_write_reply(efl_writer *out, const efl_reply *reply); /* its sections follow */

void efl_write(efl_writer *out, const void *bytes, size_t length);
void efl_write_text(efl_writer *out, const char *text);
void efl_begin_section(efl_writer *out, efl_tag tag, uint32_t length);
void efl_write_section(efl_writer *out, efl_tag tag, const void *bytes, uint32_t length);

#endif
