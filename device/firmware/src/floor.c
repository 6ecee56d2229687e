#include "floor.h"

#include <math.h>
#include <string.h>

#include "random.h"

#if EFL_FROZEN

#define LABELS (EFL_LABELLED ? EDGEFL_CLASSES : 1)
#define STEP EDGEFL_MIN_SUMMED

/* In places among one class's samples. */
typedef struct {
    uint32_t start, end;
    uint32_t last, check; /* its last sample's key, and a digest of them all */
} stretch;

static stretch summed[LABELS];

static struct {
    enum { FINDING, CHECKING, DIVIDING, DONE } pass;
    uint32_t next, held_back;
    bool scored;
    struct group {
        uint32_t seen, count;
        uint32_t end, check; /* where the earlier stretch ends now, or 0; and the digest of what lies there */
        uint32_t start, cut;
    } groups[LABELS];
} work;

void efl_floor_clear(void) { memset(summed, 0, sizeof summed); }

void efl_floor_begin(bool scored) {
    memset(&work, 0, sizeof work);
    work.scored = scored;
}

uint32_t efl_floor_held_back(void) { return work.held_back; }

uint32_t efl_floor_signature(void) {
    uint32_t signature = 0;
    for (uint32_t label = 0; label < LABELS; label++) signature = efl_mix(signature + summed[label].check);
    return signature;
}

static uint32_t digest_of(uint32_t key, const void *bytes, size_t length) {
    for (const uint8_t *byte = bytes; length; length -= 2, byte += 2) key = efl_mix(key + byte[0] + 256u * byte[1]);
    return key;
}

/* False if it cannot be summed. */
static bool key_of(const efl_example *example, uint32_t *key) {
    *key = example->x ? digest_of(1, example->x, 4 * EDGEFL_SAMPLE_VALUES)
                      : digest_of(1, example->readings, 2 * EDGEFL_SAMPLE_VALUES);
    for (uint32_t i = 0; !EFL_LABELLED && !EFL_DETECTS && i < EDGEFL_OUTPUTS; i++) {
        if (!isfinite(example->targets[i])) return false;
        *key = digest_of(*key, example->targets + i, 4);
    }
    return true;
}

/* Where samples have left the earlier stretch, or were changed in it, some more go with them unless new ones come. */
static void choose(struct group *group, stretch *own) {
    const uint32_t length = own->end - own->start, old_end = group->end;
    const uint32_t end = old_end ? group->count - (group->count - old_end) % STEP : group->count;
    uint32_t start = 0;
    if (old_end && length <= old_end && (group->check == own->check || end > old_end)) {
        start = old_end - length;
    } else if (old_end) {
        const uint32_t kept = length / STEP * STEP - (length ? STEP : 0);
        start = kept <= old_end ? old_end - kept : old_end % STEP;
    }
    const uint32_t size = end - start, wanted = (uint32_t)rint(EFL_VALIDATION_SHARE * size / STEP) * STEP;
    group->start = size < STEP ? end : start, group->end = old_end || size >= STEP ? end : 0;
    group->cut = end - (wanted + STEP <= size ? wanted : 0);
    work.held_back += group->count - group->end;
    *own = (stretch){.start = group->start, .end = group->end};
}

static void divide(uint32_t index, struct group *group, stretch *own, uint32_t place, uint32_t key) {
    if (place + 1 == own->end) own->last = key;
    if (place < own->start || place >= own->end) {
        efl_samples_move(index, EFL_NO_PART);
        return;
    }
    own->check = efl_mix(own->check + key);
    if (place >= group->cut) efl_samples_move(index, place >= group->cut + EFL_OVERLAPS ? EFL_VALIDATION : EFL_OTHERS);
}

static void take(uint32_t index) {
    if (efl_samples_is_dropped(index)) return;
    const efl_example example = efl_sample_at(index);
    struct group *group = work.groups + example.label;
    stretch *own = summed + example.label;
    uint32_t key;
    if (!key_of(&example, &key)) {
        efl_samples_move(index, EFL_NO_PART);
        return;
    }
    const uint32_t place = group->seen++;
    if (work.pass == FINDING && own->end && key == own->last && (place < own->end || !group->end))
        group->end = place + 1;
    if (work.pass == CHECKING && place < group->end && place + (own->end - own->start) >= group->end)
        group->check = efl_mix(group->check + key);
    if (work.pass == DIVIDING) divide(index, group, own, place, key);
}

bool efl_floor_advance(void) {
    if (work.pass == DONE) return false;
    take(work.next++);
    if (work.next < efl_samples_count()) return true;
    for (uint32_t label = 0; label < LABELS; label++) {
        work.groups[label].count = work.groups[label].seen, work.groups[label].seen = 0;
        if (work.pass == CHECKING) choose(work.groups + label, summed + label);
    }
    for (uint32_t index = 0; EFL_DETECTS && work.pass == DIVIDING && work.scored && index < work.next; index++)
        if (efl_samples_verdict(index) > 0.5f) efl_samples_move(index, EFL_VALIDATION);
    work.next = 0, work.pass++;
    return true;
}

#endif
