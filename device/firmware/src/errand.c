#include "errand.h"

#include <string.h>

#include "link.h"
#include "objection.h"
#include "shelf.h"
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
    uint32_t next, end, chunk; /* the part of a pull that has yet to be served */
} errand;

static uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }

void efl_errand_clear(void) {
    errand.phase = NONE;
    newest = 0;
}

uint64_t efl_errand_id(void) { return errand.phase == NONE ? 0 : errand.task.id; }

bool efl_errand_is_working(void) { return errand.phase == WORKING; }

void efl_errand_hurry(uint32_t now) { errand.due = now; }

void efl_errand_on_task(const efl_task *task, uint32_t now) {
    if (task->id > newest) {
        memset(&errand, 0, sizeof errand);
        errand.phase = FETCHING;
        errand.task = *task;
        errand.received = now;
        newest = task->id;
    } else if (task->id == efl_errand_id() && errand.phase != FETCHING) {
        errand.owes_ack = true;
    }
}

void efl_errand_on_ack(uint64_t task) {
    if (task == efl_errand_id()) errand.phase = NONE;
}

bool efl_errand_on_chunk(const efl_chunk *chunk, uint32_t now) {
    if (errand.phase != FETCHING || chunk->offset != errand.arrived ||
        chunk->data.length > errand.asked - errand.arrived ||
        memcmp(chunk->digest, errand.task.blobs[errand.role].digest, EFL_DIGEST))
        return false;
    memcpy((uint8_t *)efl_scratch + errand.arrived, chunk->data.bytes, chunk->data.length);
    errand.arrived += (uint32_t)chunk->data.length;
    if (errand.arrived == errand.asked) errand.attempts /= 2; /* not to 0: a slow link stays slow */
    errand.due = now + efl_backoff(FIRST_WAIT, errand.attempts);
    return true;
}

bool efl_errand_on_pull(const efl_pull *pull, uint32_t now) {
    if (errand.phase != OFFERING || memcmp(pull->digest, errand.reply.digest, EFL_DIGEST)) return false;
    errand.next = least(pull->offset, errand.reply.length);
    errand.end = errand.next + least(pull->length, errand.reply.length - errand.next);
    errand.chunk = least(pull->chunk, EDGEFL_CHUNK);
    errand.due = now + efl_jittered(WAIT_AFTER_PULL);
    return true;
}

static void begin_work(const char *problem, uint32_t now) {
    errand.phase = WORKING;
    errand.owes_ack = true;
    efl_work_begin(&errand.task, problem, errand.received, now);
}

static void choose_blob(uint32_t now) {
    const char *objection = efl_objection(&errand.task);
    errand.arrived = errand.asked = 0;
    if (objection || !(errand.role = efl_shelf_missing(&errand.task, &errand.length))) begin_work(objection, now);
}

static void shelve_blob(uint32_t now) {
    if (efl_shelf_put(&errand.task, errand.role) || ++errand.damaged < MOST_DAMAGED)
        errand.role = EFL_NO_ROLE;
    else if (errand.role == EFL_CONSTANTS && EFL_FROZEN_VALUES)
        begin_work("the frozen weights in its firmware are not the job's. Build it again with `edgefl firmware`", now);
    else
        begin_work("what it pulled kept failing its checksum", now);
}

static bool pull_if_due(uint32_t now) {
    if (errand.arrived < errand.asked) {
        if (!efl_due(errand.due, now)) return false;
        errand.attempts++;
    }
    efl_pull pull = {.offset = errand.arrived, .chunk = EDGEFL_CHUNK};
    pull.length = least(errand.length - errand.arrived, (uint32_t)EDGEFL_WINDOW * EDGEFL_CHUNK);
    memcpy(pull.digest, errand.task.blobs[errand.role].digest, EFL_DIGEST);
    errand.asked = pull.offset + pull.length;
    errand.due = now + efl_backoff(FIRST_WAIT, errand.attempts);
    efl_write_pull(efl_draft(), &pull);
    efl_send("pull");
    return true;
}

static bool fetch(uint32_t now) {
    if (errand.role == EFL_NO_ROLE)
        choose_blob(now);
    else if (errand.arrived == errand.length)
        shelve_blob(now);
    else
        return pull_if_due(now);
    return true;
}

static void work(uint32_t now) {
    if (!(errand.reply.length = efl_work_advance(now))) return;
    efl_digest(efl_scratch, errand.reply.length, errand.reply.digest);
    errand.phase = OFFERING;
    errand.due = now;
    errand.attempts = 0;
}

static bool deliver(uint32_t now) {
    if (errand.next < errand.end) {
        efl_chunk chunk = {.offset = errand.next};
        chunk.data = (efl_span){(uint8_t *)efl_scratch + errand.next, least(errand.chunk, errand.end - errand.next)};
        memcpy(chunk.digest, errand.reply.digest, EFL_DIGEST);
        errand.next += (uint32_t)chunk.data.length;
        efl_write_chunk(efl_draft(), &chunk);
        efl_send("chunk");
        return true;
    }
    if (efl_due(errand.due, now)) {
        errand.due = now + efl_backoff(FIRST_WAIT, errand.attempts++);
        efl_write_offer(efl_draft(), errand.task.id, &errand.reply);
        efl_send("offer");
    }
    return false;
}

bool efl_errand_poll(uint32_t now) {
    if (errand.phase == NONE) return false;
    if (errand.phase == FETCHING) return fetch(now);
    if (errand.owes_ack) {
        errand.owes_ack = false;
        efl_write_ack(efl_draft(), errand.task.id);
        efl_send("ack");
    } else if (errand.phase == WORKING) {
        work(now);
    } else {
        return deliver(now);
    }
    return true;
}
