#include "work.h"

#include <math.h>
#include <string.h>

#include "detector.h"
#include "model.h"
#include "own.h"
#include "screen.h"
#include "sums.h"
#include "survey.h"
#include "update.h"

#define BROKEN "the model that it was sent is broken, so it is not kept"
#define TRAINING_SHARE 0.7f /* of a task's time; the rest is for the upload */

static const edgefl_config *board;
static uint32_t last_round;
static float last_loss;

static struct {
    const efl_task *task;
    const char *problem;
    uint32_t received, began;
    enum { REPLYING, SETTING_ASIDE, SCREENING, DIVIDING, FITTING, TRAINING, SURVEYING } stage;
    bool surveyed, streams;
    efl_reply reply;
} work;

void efl_work_clear(const edgefl_config *config) {
    if (EFL_FROZEN)
        efl_floor_clear(), efl_sums_clear();
    else
        efl_update_clear();
    efl_samples_clear();
    efl_levels_clear(board = config);
    last_round = 0, last_loss = 0;
}

void efl_work_progress(edgefl_status *status) {
    status->round = last_round, status->loss = last_loss, status->clipped = efl_levels_clipped();
}

static bool asks(unsigned option) { return work.task->options & option; }

static bool uses_samples(void) {
    return work.task->kind != EFL_KEEP_MODEL || EFL_OWN_SCALING || EFL_DETECTS;
}

static void begin_survey(efl_question question, efl_part part) {
    efl_survey_begin(question, part);
    work.stage = SURVEYING, work.surveyed = true;
    work.reply.samples = efl_samples_in(part);
}

static void begin_task(void) {
    const efl_task *task = work.task;
    work.stage = REPLYING;
    if (!EFL_FROZEN && task->kind == EFL_TRAIN) efl_update_begin(task, &work.reply), work.stage = TRAINING;
    if (EFL_FROZEN && task->kind == EFL_FEATURE_SUMS) efl_sums_begin(task), work.stage = TRAINING;
    if (task->kind == EFL_CLASS_STATISTICS) begin_survey(EFL_CLASS_MEANS, EFL_TRAINING);
    if (task->kind == EFL_EVALUATE && !efl_store_is_whole())
        work.problem = "the model's errors are no longer finite. Lower training.learning_rate";
    else if (task->kind == EFL_EVALUATE)
        begin_survey(EFL_SCORE, asks(EFL_ON_TRAINING_PART) ? EFL_TRAINING : EFL_VALIDATION);
    if (task->kind == EFL_KEEP_MODEL && !efl_model_keep(asks(EFL_INTERIM) ? EDGEFL_INTERIM : EDGEFL_FINAL, task->round))
        work.problem = BROKEN;
}

static void give_up(const char *problem, unsigned remarks) {
    work.problem = problem, work.reply.remarks |= (uint8_t)remarks, work.stage = REPLYING;
}

static void begin_on_parts(void) {
    const efl_task *task = work.task;
    const bool fits = task->kind == EFL_EVALUATE || task->kind == EFL_KEEP_MODEL;
    const float *own = EFL_FROZEN ? NULL : efl_update_own_weights(task);
    if (task->kind == EFL_DESCRIBE) {
        if (board->pixels) work.reply.remarks |= EFL_PIXELS;
        begin_survey(asks(EFL_WITH_CHANNEL_SUMS) ? EFL_CHANNEL_SUMS : EFL_LABELS, EFL_TRAINING);
        if (!work.reply.samples) work.reply.samples = efl_samples_count(); /* the floor holds them all back */
    } else if (task->kind == EFL_KEEP_MODEL && asks(EFL_PERSONAL) && !own) {
        give_up("it has no trained weights of its own, so it does not take this model", 0);
    } else if (fits && (EFL_OWN_SCALING || EFL_DETECTS) && !efl_samples_in(EFL_TRAINING)) {
        give_up("it has too few samples to work out its own scaling or threshold", EFL_OWN_FAULT);
    } else {
        efl_store_choose(own, efl_names(task, EFL_PROTOTYPES));
        efl_own_begin(fits, task->kind == EFL_EVALUATE);
        work.stage = FITTING;
    }
}

static void begin_dividing(void) {
    if (work.stage == SCREENING && !efl_samples_in(EFL_TRAINING))
        give_up("it has no normal sample to learn from: each is labelled as a fault, or raises the alarm",
                EFL_OWN_FAULT);
    else if (EFL_FROZEN && uses_samples() && efl_names(work.task, EFL_CLASSES))
        efl_floor_begin(work.task->kind == EFL_EVALUATE), work.stage = DIVIDING;
    else
        begin_on_parts();
}

static void begin_screening(void) {
    if (!EFL_DETECTS || !efl_names(work.task, EFL_CLASSES)) {
        begin_dividing();
        return;
    }
    efl_screen_begin();
    work.stage = SCREENING;
}

void efl_work_begin(const efl_task *task, const char *problem, uint32_t received, uint32_t now) {
    memset(&work, 0, sizeof work);
    work.task = task, work.received = received, work.began = now;
    work.reply = (efl_reply){.task = task->id, .bits = 32, .temperature = NAN, .power = NAN};
    if (!problem && task->kind == EFL_TRAIN && asks(EFL_WITH_CLASS_MEANS) && !asks(EFL_PERSONAL))
        problem = "its firmware reports class means after training only for a personal model";
    if (!problem && uses_samples()) {
        problem = efl_samples_open(board, !EFL_FROZEN && efl_names(task, EFL_CLASSES), efl_screen_judges());
        if (problem) work.reply.remarks |= EFL_OWN_FAULT;
    }
    if (!(work.problem = problem)) work.stage = SETTING_ASIDE;
}

#if !EFL_FROZEN
static void train(uint32_t now) {
    const float allowed = 1000 * TRAINING_SHARE * work.task->seconds;
    if (efl_update_advance(allowed > 0 && (float)(now - work.received) >= allowed, &work.reply)) return;
    work.stage = REPLYING;
    if ((work.problem = efl_update_end(&work.reply))) return;
    last_round = work.task->round, last_loss = work.reply.loss;
    if (asks(EFL_WITH_CLASS_MEANS)) begin_survey(EFL_CLASS_MEANS, EFL_TRAINING);
}
#else
static void train(uint32_t now) {
    (void)now;
    if (efl_sums_prepare()) return;
    work.stage = REPLYING, work.streams = true, work.reply.samples = efl_samples_count();
    last_round = work.task->round;
}
#endif

static void write_names(efl_writer *out, efl_tag tag, const char *const *names, uint32_t most) {
    uint32_t count = 0, length = 0;
    for (; count < most && names[count]; count++) length += 2 + (uint32_t)strlen(names[count]);
    efl_begin_section(out, tag, length);
    for (uint32_t i = 0; i < count; i++) efl_write_text(out, names[i]);
}

static void write_sections(efl_writer *out) {
    const efl_task *task = work.task;
    if (task->kind == EFL_DESCRIBE) efl_write_section(out, EFL_TAG_SHAPE, efl_shape, sizeof efl_shape);
    if (task->kind == EFL_DESCRIBE && !efl_names(task, EFL_CLASSES)) {
        write_names(out, EFL_TAG_CLASSES, edgefl_class_names, EDGEFL_CLASSES);
        write_names(out, EFL_TAG_COLUMNS, edgefl_column_names, EDGEFL_CHANNELS);
    }
    if (!EFL_FROZEN && task->kind == EFL_TRAIN && !asks(EFL_PERSONAL)) efl_update_write(out);
    if (EFL_FROZEN && EFL_DETECTS && task->kind == EFL_EVALUATE) efl_detector_write(out);
    if (work.surveyed) efl_survey_write(out, task->options);
}

static uint32_t write_reply(uint32_t now) {
    efl_writer out = {(uint8_t *)efl_scratch, sizeof efl_scratch, 0, false};
    if (work.task->kind == EFL_EVALUATE && work.surveyed) work.reply.loss = efl_survey_loss();
    work.reply.seconds = (float)(now - work.began) / 1000;
    work.reply.memory_kib = (EFL_BUFFER_BYTES + 1023) / 1024;
    if (EFL_FROZEN && work.streams) return efl_sums_offer(&work.reply);
    efl_write_reply(&out, &work.reply);
    if (work.problem)
        efl_write_section(&out, EFL_TAG_ERROR, work.problem, (uint32_t)strlen(work.problem));
    else
        write_sections(&out);
    return (uint32_t)out.length;
}

bool efl_work_streams(void) { return EFL_FROZEN && work.streams; }

uint32_t efl_work_advance(uint32_t now) {
    if (work.stage == REPLYING) return write_reply(now);
    if (work.stage == TRAINING)
        train(now);
    else if (work.stage == SETTING_ASIDE && !(uses_samples() && efl_samples_advance()))
        begin_screening();
    else if (work.stage == SCREENING && !efl_screen_advance())
        begin_dividing();
    else if (EFL_FROZEN && work.stage == DIVIDING && !efl_floor_advance())
        begin_on_parts();
    else if (work.stage == FITTING && !efl_own_advance())
        begin_task();
    else if (work.stage == SURVEYING && !efl_survey_advance())
        work.stage = REPLYING;
    return 0;
}
