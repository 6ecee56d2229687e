/* A sample's features and then its targets are its "terms". A first pass over a part finds each term's mean and range.
 * Each later pass takes the terms about their means as 16 bits, and sums one tile of their products in 64. */
#include "sums.h"

#include <math.h>
#include <string.h>

#include "blob_store.h"
#include "random.h"
#include "solved.h"

#if EFL_FROZEN

#define WIDTH EDGEFL_FEATURES
#define TARGETS (EFL_DETECTS ? 0 : EDGEFL_OUTPUTS)
#define TERMS (WIDTH + TARGETS)
#define FIRST_OF_TRIANGLE (2 + TERMS)
#define LARGEST_TARGET 16383 /* deviations */
#define SECTION_HEAD 5
#define BYTES ((uint8_t *)efl_room.sums)

/* Numbers that follow each other in the reply: the products of a term with some others, or those others' totals. */
typedef struct {
    int32_t term; /* or -1 */
    uint32_t first, count;
} row;

typedef struct {
    uint32_t row, column;
} place;

static struct {
    uint64_t task;
    uint32_t signature;
} sent[2];

static struct {
    efl_reply reply;
    bool whole, news, spoilt;
    uint32_t checked, clipped;

    enum { OPENING, RANGING, TILING, CLOSED } stage;
    uint32_t start, filled; /* the reply's bytes that efl_room holds */
    efl_hash hash;

    efl_part part;
    uint32_t count, position, check, first_check;
    place from, to; /* of the tile */
    uint32_t base, needed;
} work;

static int64_t totals[TERMS];
static int32_t centres[TERMS];
static uint8_t shifts[TERMS];

void efl_sums_clear(void) { memset(sent, 0, sizeof sent); }

bool efl_sums_are_spoilt(void) { return work.spoilt; }

void efl_sums_begin(const efl_task *task) {
    const uint32_t signature = efl_floor_signature() ^ efl_fingerprint(efl_store_values().given, EFL_SENT_VALUES);
    const unsigned counted = sent[1].task == task->after;
    const bool same = task->after && sent[counted].task == task->after && sent[counted].signature == signature;
    memset(&work, 0, sizeof work);
    work.news = efl_samples_in(EFL_SUMMED) && (task->options & EFL_ALL_SUMS || !same);
    work.whole = work.news || task->options & EFL_ALL_SUMS;
    sent[!counted].task = task->id, sent[!counted].signature = signature;
    efl_store_drop_weights();
}

bool efl_sums_prepare(void) {
    if (!work.news || work.checked == efl_samples_in(EFL_SUMMED)) return false;
    const efl_example example = efl_sample_as_stored(EFL_SUMMED, work.checked++);
    const uint32_t before = efl_levels_clipped();
    efl_levels(efl_store_values().given, &example);
    work.clipped += efl_levels_clipped() - before;
    return true;
}

static uint32_t count_of(efl_part part) { return work.news ? efl_samples_in(part) : 0; }

static uint32_t size_of(efl_part part) {
    return 16 + 8 * (WIDTH + (WIDTH + 2) * TARGETS) + (count_of(part) ? 2 * WIDTH * (WIDTH + 1) : 0);
}

static efl_writer writer(void) { return (efl_writer){BYTES + work.filled, sizeof efl_room - work.filled, 0, false}; }

static void add_bytes(size_t length) {
    efl_hash_add(&work.hash, BYTES + work.filled, length);
    work.filled += (uint32_t)length;
}

static void begin_reply(void) {
    const uint32_t held_back = efl_floor_held_back();
    const uint8_t replaces = 1;
    uint8_t note[9] = {EFL_IMPOSSIBLE_VALUES};
    work.stage = OPENING, work.part = EFL_DETECTS ? EFL_SUMMED : EFL_TRAINING, work.start = work.filled = 0;
    efl_writer out = writer();
    efl_write_reply(&out, &work.reply);
    efl_write_section(&out, EFL_TAG_HELD_BACK, &held_back, sizeof held_back);
    if (work.whole) efl_write_section(&out, EFL_TAG_ALL_SUMS, &replaces, 1);
    if (!work.news) efl_begin_section(&out, EFL_TAG_NOTHING_NEW, 0);
    memcpy(note + 1, &work.clipped, 4);
    if (work.clipped) efl_write_section(&out, EFL_TAG_NOTE, note, sizeof note);
    efl_hash_begin(&work.hash);
    add_bytes(out.length);
}

uint32_t efl_sums_offer(const efl_reply *reply) {
    work.reply = *reply;
    begin_reply();
    const uint32_t others = !EFL_DETECTS && count_of(EFL_OTHERS) ? SECTION_HEAD + size_of(EFL_OTHERS) : 0;
    return work.filled + SECTION_HEAD + size_of(work.part) + others + SECTION_HEAD + EFL_DIGEST;
}

/* The part's next sample's terms, in Q16: its targets, and at least the first `wanted` features. */
static const int32_t *next_terms(uint32_t wanted, int32_t *targets) {
    const float *given = efl_store_values().given;
    const efl_example example = efl_sample_as_stored(work.part, work.position++);
    const int32_t *levels = efl_levels(given, &example);
    for (uint32_t i = 0; i < EDGEFL_SAMPLE_VALUES; i++) work.check = 31 * work.check + (uint32_t)levels[i];
    for (int32_t i = 0; i < TARGETS; i++) {
        targets[i] = example.label == (uint32_t)i ? 65536 : 0;
        if (!EFL_LABELLED) {
            const float target =
                (example.targets[i] - efl_trivial(given, &example, (uint32_t)i)) / given[EFL_TARGET_DEVIATION_AT + i];
            work.spoilt |= !isfinite(example.targets[i]);
            targets[i] = (int32_t)rintf(65536 * fminf(fmaxf(target, -LARGEST_TARGET), LARGEST_TARGET));
        }
        work.check = 31 * work.check + (uint32_t)targets[i];
    }
    return efl_features(levels, wanted);
}

static int32_t targets[TARGETS + 1];

static void open_part(void) {
    const uint32_t head[] = {work.count = count_of(work.part), 0, WIDTH, TARGETS};
    efl_writer out = writer();
    efl_begin_section(&out, work.part == EFL_OTHERS ? EFL_TAG_OTHER_SUMS : EFL_TAG_FEATURE_SUMS, size_of(work.part));
    efl_write(&out, head, sizeof head);
    add_bytes(out.length);
    work.stage = RANGING, work.position = work.check = 0, work.base = (work.filled + 7) / 8, work.to = (place){0, 0};
    for (uint32_t i = 0; i < TERMS; i++)
        totals[i] = 0, centres[i] = INT32_MAX, efl_room.sums[work.base + i] = INT32_MIN;
}

/* Meanwhile the least values lie in the centres' place. */
static void add_to_ranges(void) {
    const int32_t *features = next_terms(WIDTH, targets);
    for (uint32_t i = 0; i < TERMS; i++) {
        const int32_t term = i < WIDTH ? features[i] : targets[i - WIDTH];
        totals[i] += term;
        if (term < centres[i]) centres[i] = term;
        if (term > efl_room.sums[work.base + i]) efl_room.sums[work.base + i] = term;
    }
}

static void end_ranges(void) {
    for (uint32_t i = 0; i < TERMS && work.count; i++) {
        const int64_t mean = totals[i] / work.count, above = efl_room.sums[work.base + i] - mean,
                      below = mean - centres[i];
        for (shifts[i] = 0; (above > below ? above : below) >> shifts[i] >= INT16_MAX - 1;) shifts[i]++;
        centres[i] = (int32_t)mean;
    }
    work.first_check = work.check, work.stage = TILING, work.position = 0, work.from = work.to;
}

/* The features' totals, their products with the targets, the targets' totals and squares, and the triangle. */
static row row_at(uint32_t number) {
    if (number == 0) return (row){-1, 0, WIDTH};
    if (number <= WIDTH) return (row){(int32_t)number - 1, WIDTH, TARGETS};
    if (number == WIDTH + 1) return (row){-1, WIDTH, TARGETS};
    if (number < FIRST_OF_TRIANGLE) return (row){(int32_t)number - 2, number - 2, 1};
    return (row){(int32_t)(number - FIRST_OF_TRIANGLE), 0, number - FIRST_OF_TRIANGLE + 1};
}

static uint32_t rows(void) { return FIRST_OF_TRIANGLE + (work.count ? WIDTH : 0); }

/* That row's numbers within the tile. */
static row within_tile(uint32_t number) {
    row own = row_at(number);
    const uint32_t skipped = number == work.from.row ? work.from.column : 0;
    own.count = (number == work.to.row ? work.to.column : own.count) - skipped, own.first += skipped;
    return own;
}

static void begin_tile(void) {
    work.base = (work.filled + 7) / 8, work.check = 0;
    uint32_t room = sizeof efl_room / 8 - work.base - 8; /* and the next section's head */
    memset(efl_room.sums + work.base, 0, 8 * room);
    while (work.to.row < rows() && row_at(work.to.row).count - work.to.column <= room) {
        room -= row_at(work.to.row).count - work.to.column;
        work.to = (place){work.to.row + 1, 0};
    }
    if (work.to.row < rows()) work.to.column += room;
    work.needed =
        work.from.row < FIRST_OF_TRIANGLE || work.to.row == rows() ? WIDTH : work.to.row - FIRST_OF_TRIANGLE + 1;
}

static void add_to_tile(void) {
    static int16_t terms[TERMS];
    const int32_t *features = next_terms(work.needed, targets);
    for (uint32_t i = 0; i < TERMS; i++) {
        if (i >= work.needed && i < WIDTH) continue;
        const int64_t gap = (int64_t)(i < WIDTH ? features[i] : targets[i - WIDTH]) - centres[i];
        terms[i] = (int16_t)((gap + (INT32_C(1) << shifts[i] >> 1)) >> shifts[i]);
    }
    int64_t *sum = efl_room.sums + work.base;
    for (uint32_t number = work.from.row; number <= work.to.row && number < rows(); number++) {
        const row own = within_tile(number);
        const int32_t left = own.term < 0 ? 0 : terms[own.term];
        for (const int16_t *right = terms + own.first, *end = right + own.count; right != end;)
            *sum++ += left * *right++;
    }
}

/* Each number goes where its sum lay, or before. The triangle stays about the means. */
static void end_tile(void) {
    uint32_t next = work.base, length = 0;
    for (uint32_t number = work.from.row; number <= work.to.row && number < rows(); number++) {
        const row own = within_tile(number);
        for (uint32_t i = own.first; i < own.first + own.count; i++) {
            const int64_t sum = efl_room.sums[next++];
            const int exponent = own.term < 0 ? 0 : shifts[own.term] + shifts[i] - 32;
            if (number >= FIRST_OF_TRIANGLE) {
                const float value = ldexpf((float)sum, exponent);
                memcpy(BYTES + work.filled + length, &value, 4), length += 4;
                continue;
            }
            double value = (double)totals[i] / 65536;
            if (own.term >= 0 && work.count)
                value = value * (double)totals[own.term] / 65536 / work.count + ldexp((double)sum, exponent);
            memcpy(BYTES + work.filled + length, &value, 8), length += 8;
        }
    }
    add_bytes(length);
    work.spoilt |= work.check != work.first_check;
    work.from = work.to, work.position = 0;
}

static void end_part(void) {
    work.stage = work.part == EFL_TRAINING && count_of(EFL_OTHERS) ? OPENING : CLOSED, work.part = EFL_OTHERS;
    if (work.stage == OPENING) return;
    efl_writer out = writer();
    efl_begin_section(&out, EFL_TAG_DIGEST, EFL_DIGEST);
    add_bytes(out.length);
    efl_hash_end(&work.hash, BYTES + work.filled);
    work.filled += EFL_DIGEST;
}

static void advance(uint32_t from) {
    if (work.stage == OPENING || (work.stage == TILING && !work.position)) { /* no sum lies in the room */
        const uint32_t gone = from - work.start < work.filled ? from - work.start : work.filled;
        memmove(BYTES, BYTES + gone, work.filled -= gone);
        work.start += gone;
    }
    if (work.stage == OPENING) {
        open_part();
    } else if (work.stage == RANGING) {
        work.position < work.count ? add_to_ranges() : end_ranges();
    } else {
        if (!work.position) begin_tile();
        if (work.position < work.count) add_to_tile();
        if (work.position == work.count) end_tile();
        if (work.from.row == rows()) end_part();
    }
}

const uint8_t *efl_sums_bytes(uint32_t from, uint32_t offset, uint32_t length) {
    if (offset < work.start) begin_reply();
    if (offset + length <= work.start + work.filled) return BYTES + (offset - work.start);
    if (work.stage != CLOSED) advance(from < work.start ? work.start : from);
    return NULL;
}

#endif
