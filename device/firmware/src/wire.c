#include "wire.h"

#include <math.h>
#include <string.h>

#define VERSION 2
#define MIN_CHUNK 256
#define MAX_CHUNK UINT32_C(65536)
#define COMPACT 1 /* a codec that the library lacks */
#define MAX_WINDOW 8
#define MAX_BLOB (UINT32_C(256) << 20)

/* A field's width in its struct is its width on the wire. */
#define TAKE(field) take(&message, &(field), sizeof(field))
#define PUT(field) efl_write(out, &(field), sizeof(field))

static bool take(efl_span *message, void *field, size_t size) {
    if (message->length < size) return false;
    memcpy(field, message->bytes, size);
    message->bytes += size;
    message->length -= size;
    return true;
}

static bool take_version(efl_span *message) {
    uint8_t version;
    return take(message, &version, 1) && version == VERSION;
}

bool efl_is_of_other_version(efl_span message) { return message.length && message.bytes[0] != VERSION; }

bool efl_read_welcome(efl_span message, efl_welcome *welcome) {
    uint16_t length;
    if (!(take_version(&message) && TAKE(welcome->status) && TAKE(welcome->session) && TAKE(welcome->run) &&
          TAKE(welcome->heartbeat) && TAKE(length)))
        return false;
    welcome->text = (efl_span){message.bytes, length};
    return length <= message.length && welcome->status <= EFL_STOPPED && welcome->session && welcome->heartbeat;
}

static bool is_amount(float value) { return isfinite(value) && value >= 0; }

static bool is_sound(const efl_task *task) {
    const efl_training *training = &task->training;
    const bool known = (task->kind >= EFL_DESCRIBE && task->kind <= EFL_KEEP_MODEL) || task->kind == EFL_FEATURE_SUMS;
    return known && task->selector <= 3 &&
           (task->bits == 4 || task->bits == 8 || task->bits == 32) && task->keep > 0 && task->keep <= 1 &&
           is_amount(task->seconds) && training->epochs && training->batch_size && training->optimizer <= 1 &&
           is_amount(training->learning_rate) && is_amount(training->momentum) && is_amount(training->weight_decay) &&
           is_amount(training->proximal) && is_amount(training->prototype_weight) && is_amount(training->clip) &&
           is_amount(training->label_offset);
}

bool efl_read_task(efl_span message, efl_task *task) {
    efl_training *training = &task->training;
    uint8_t count;
    memset(task, 0, sizeof *task);
    if (!(take_version(&message) && TAKE(task->kind) && TAKE(task->options) && TAKE(task->round) && TAKE(task->id) &&
          TAKE(task->after) && TAKE(task->saved) && TAKE(task->lineage) && TAKE(task->seconds) && TAKE(task->bits) &&
          TAKE(task->selector) && TAKE(task->keep) && TAKE(task->herding_kib) && TAKE(training->seed) &&
          TAKE(training->epochs) && TAKE(training->batch_size) && TAKE(training->max_steps) &&
          TAKE(training->optimizer) && TAKE(training->learning_rate) && TAKE(training->momentum) &&
          TAKE(training->weight_decay) && TAKE(training->proximal) && TAKE(training->prototype_weight) &&
          TAKE(training->crop) && TAKE(training->flip) && TAKE(training->clip) && TAKE(training->label_offset) &&
          TAKE(count)))
        return false;
    for (; count; count--) {
        uint8_t role;
        efl_blob blob;
        if (!(TAKE(role) && TAKE(blob.length) && TAKE(blob.digest)) || blob.length > MAX_BLOB) return false;
        if (role == EFL_NO_ROLE || role >= EFL_ROLES) continue;
        task->blobs[role] = blob;
        task->roles |= (uint16_t)(1u << role);
    }
    if (task->bits == COMPACT) task->bits = 4;
    return is_sound(task);
}

bool efl_read_pull(efl_span message, efl_pull *pull) {
    return take_version(&message) && TAKE(pull->digest) && TAKE(pull->offset) && TAKE(pull->length) &&
           TAKE(pull->chunk) && pull->chunk >= MIN_CHUNK && pull->chunk <= MAX_CHUNK && pull->length &&
           pull->length <= MAX_WINDOW * pull->chunk;
}

bool efl_read_chunk(efl_span message, efl_chunk *chunk) {
    if (!(take_version(&message) && TAKE(chunk->digest) && TAKE(chunk->offset))) return false;
    chunk->data = message;
    return message.length && message.length <= MAX_CHUNK;
}

bool efl_read_claim(efl_span message, efl_claim *claim) {
    return take_version(&message) && TAKE(claim->boot) && TAKE(claim->settled);
}

bool efl_read_ack(efl_span message, uint64_t *task) { return take_version(&message) && TAKE(*task); }

void efl_write(efl_writer *out, const void *bytes, size_t length) {
    out->full |= length > out->capacity - out->length;
    if (out->full) return;
    memmove(out->bytes + out->length, bytes, length); /* a gradient is encoded where it lies */
    out->length += length;
}

void efl_write_text(efl_writer *out, const char *text) {
    const uint16_t length = (uint16_t)strlen(text);
    PUT(length);
    efl_write(out, text, length);
}

static void put_byte(efl_writer *out, uint8_t byte) { PUT(byte); }

void efl_write_hello(efl_writer *out, const efl_hello *hello) {
    put_byte(out, VERSION), PUT(hello->presence), PUT(hello->boot), PUT(hello->session);
    PUT(hello->task), PUT(hello->max_chunk), PUT(hello->memory);
    efl_write(out, hello->program, EFL_DIGEST);
    put_byte(out, (uint8_t)hello->capabilities.length);
    efl_write(out, hello->capabilities.bytes, hello->capabilities.length);
    efl_write_text(out, hello->model);
}

void efl_write_pull(efl_writer *out, const efl_pull *pull) {
    put_byte(out, VERSION), PUT(pull->digest), PUT(pull->offset), PUT(pull->length), PUT(pull->chunk);
}

void efl_write_chunk(efl_writer *out, const efl_chunk *chunk) {
    put_byte(out, VERSION), PUT(chunk->digest), PUT(chunk->offset);
    efl_write(out, chunk->data.bytes, chunk->data.length);
}

void efl_write_offer(efl_writer *out, uint64_t task, const efl_blob *reply) {
    put_byte(out, VERSION), PUT(task), PUT(reply->length), PUT(reply->digest);
}

void efl_write_ack(efl_writer *out, uint64_t task) { put_byte(out, VERSION), PUT(task); }

void efl_write_reply(efl_writer *out, const efl_reply *reply) {
    put_byte(out, VERSION), PUT(reply->remarks), PUT(reply->bits), PUT(reply->task), PUT(reply->samples);
    PUT(reply->steps), PUT(reply->loss), PUT(reply->seconds), PUT(reply->memory_kib), PUT(reply->temperature);
    PUT(reply->power);
}

void efl_begin_section(efl_writer *out, efl_tag tag, uint32_t length) { put_byte(out, (uint8_t)tag), PUT(length); }

void efl_write_section(efl_writer *out, efl_tag tag, const void *bytes, uint32_t length) {
    efl_begin_section(out, tag, length);
    efl_write(out, bytes, length);
}
