#include "open_task.h"

#include <string.h>

#include "blob_store.h"
#include "link.h"
#include "random.h"
#include "sums.h"
#include "task_check.h"
#include "work.h"

#if EDGEFL_CHUNK < 256 || EDGEFL_CHUNK > 65536 || EDGEFL_WINDOW < 1 || EDGEFL_WINDOW > 8
#error "EDGEFL_CHUNK must be from 256 to 65536, and EDGEFL_WINDOW from 1 to 8"
#endif

#define FIRST_WAIT 1000
#define WAIT_AFTER_PULL 5000
#define MOST_DAMAGED 3

static uint64_t newest;

static struct {
    enum { NONE, FETCHING, WORKING, OFFERING } phase;
    efl_task task;
    uint32_t received;      /* when the task came */
    uint32_t due, attempts; /* of the next pull or offer */
    bool owes_ack;

    /* Chunks count only in order, so a loss costs the rest of one window and there are no gaps to remember. */
    efl_role role;
    uint32_t length, arrived, asked, damaged;

    efl_blob reply;
    uint32_t first, next, end, chunk; /* a pull, and the part of it that has yet to be served */
} current;

static uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }

void efl_open_task_clear(void) {
    current.phase = NONE;
    newest = 0;
}

uint64_t efl_open_task_id(void) { return current.phase == NONE ? 0 : current.task.id; }

static bool is_streaming(void) { return EFL_FROZEN && current.phase == OFFERING && efl_work_streams(); }

bool efl_open_task_is_working(void) { return current.phase == WORKING || is_streaming(); }

void efl_open_task_hurry(uint32_t now) { current.due = now; }

void efl_open_task_on_task(const efl_task *task, uint32_t now) {
    if (task->id > newest) {
        memset(&current, 0, sizeof current);
        current.phase = FETCHING;
        current.task = *task;
        current.received = now;
        newest = task->id;
    } else if (task->id == efl_open_task_id() && current.phase != FETCHING) {
        current.owes_ack = true;
    }
}

void efl_open_task_on_ack(uint64_t task) {
    if (task == efl_open_task_id()) current.phase = NONE;
}

bool efl_open_task_on_chunk(const efl_chunk *chunk, uint32_t now) {
    if (current.phase != FETCHING || chunk->offset != current.arrived ||
        chunk->data.length > current.asked - current.arrived ||
        memcmp(chunk->digest, current.task.blobs[current.role].digest, EFL_DIGEST))
        return false;
    memcpy((uint8_t *)efl_scratch + current.arrived, chunk->data.bytes, chunk->data.length);
    current.arrived += (uint32_t)chunk->data.length;
    if (current.arrived == current.asked) current.attempts /= 2; /* not to 0: a slow link stays slow */
    current.due = now + efl_backoff(FIRST_WAIT, current.attempts);
    return true;
}

bool efl_open_task_on_pull(const efl_pull *pull, uint32_t now) {
    if (current.phase != OFFERING || memcmp(pull->digest, current.reply.digest, EFL_DIGEST)) return false;
    current.first = current.next = least(pull->offset, current.reply.length);
    current.end = current.next + least(pull->length, current.reply.length - current.next);
    if (is_streaming()) current.end = least(current.end, current.first + 8 * EDGEFL_CHUNK);
    current.chunk = least(pull->chunk, EDGEFL_CHUNK);
    current.due = now + efl_jittered(WAIT_AFTER_PULL);
    return true;
}

static void begin_work(const char *problem, uint32_t now) {
    current.phase = WORKING;
    current.owes_ack = true;
    efl_work_begin(&current.task, problem, current.received, now);
}

static void choose_blob(uint32_t now) {
    const char *problem = efl_check_task(&current.task);
    current.arrived = current.asked = 0;
    if (problem || !(current.role = efl_store_missing(&current.task, &current.length))) begin_work(problem, now);
}

static void store_blob(uint32_t now) {
    if (efl_store_put(&current.task, current.role) || ++current.damaged < MOST_DAMAGED)
        current.role = EFL_NO_ROLE;
    else if (current.role == EFL_CONSTANTS && EFL_FROZEN_VALUES)
        begin_work("the frozen weights in its firmware are not the job's. Build it again with `edgefl firmware`", now);
    else
        begin_work("what it pulled kept failing its checksum", now);
}

static bool pull_if_due(uint32_t now) {
    if (current.arrived < current.asked) {
        if (!efl_due(current.due, now)) return false;
        current.attempts++;
    }
    efl_pull pull = {.offset = current.arrived, .chunk = EDGEFL_CHUNK};
    pull.length = least(current.length - current.arrived, (uint32_t)EDGEFL_WINDOW * EDGEFL_CHUNK);
    memcpy(pull.digest, current.task.blobs[current.role].digest, EFL_DIGEST);
    current.asked = pull.offset + pull.length;
    current.due = now + efl_backoff(FIRST_WAIT, current.attempts);
    efl_write_pull(efl_draft(), &pull);
    efl_send("pull");
    return true;
}

static bool fetch(uint32_t now) {
    if (current.role == EFL_NO_ROLE)
        choose_blob(now);
    else if (current.arrived == current.length)
        store_blob(now);
    else
        return pull_if_due(now);
    return true;
}

static void work(uint32_t now) {
    if (!(current.reply.length = efl_work_advance(now))) return;
    current.phase = OFFERING;
    if (is_streaming()) { /* its digest comes last, so it is offered under eight zeros and a new number */
        const uint32_t name[] = {0, 0, efl_jittered(UINT32_MAX / 2), efl_mix((uint32_t)current.task.id + now)};
        memcpy(current.reply.digest, name, EFL_DIGEST);
    } else {
        efl_digest(efl_scratch, current.reply.length, current.reply.digest);
    }
    current.due = now;
    current.attempts = 0;
}

static bool deliver(uint32_t now) {
    if (current.next < current.end) {
        efl_chunk chunk = {.offset = current.next};
        const uint32_t length = least(current.chunk, current.end - current.next);
        const bool streams = is_streaming();
        chunk.data.bytes = EFL_FROZEN && streams ? efl_sums_bytes(current.first, current.next, length)
                                                 : (uint8_t *)efl_scratch + current.next;
        chunk.data.length = length;
        if (EFL_FROZEN && streams && efl_sums_are_spoilt()) current.next = current.end, begin_work(NULL, now);
        if (current.phase != OFFERING || !chunk.data.bytes) return true;
        memcpy(chunk.digest, current.reply.digest, EFL_DIGEST);
        current.next += length;
        efl_write_chunk(efl_draft(), &chunk);
        efl_send("chunk");
        return true;
    }
    if (efl_due(current.due, now)) {
        current.due = now + efl_backoff(FIRST_WAIT, current.attempts++);
        efl_write_offer(efl_draft(), current.task.id, &current.reply);
        efl_send("offer");
    }
    return false;
}

bool efl_open_task_poll(uint32_t now) {
    if (current.phase == NONE) return false;
    if (current.phase == FETCHING) return fetch(now);
    if (current.owes_ack) {
        current.owes_ack = false;
        efl_write_ack(efl_draft(), current.task.id);
        efl_send("ack");
    } else if (current.phase == WORKING) {
        work(now);
    } else {
        return deliver(now);
    }
    return true;
}
