#include "work.h"

#include <math.h>
#include <string.h>

#include "codec.h"
#include "model.h"
#include "own.h"
#include "screen.h"
#include "survey.h"
#include "trainer.h"

#define DIVERGED "training diverged: the weights are no longer finite. Lower training.learning_rate"
#define BROKEN "the model that it was sent is broken, so it is not kept"
#define TRAINING_SHARE 0.7f /* of a task's time; the rest is for the upload */

/* What a training task left: the board's own weights, or else its update before it was encoded, from which the
 * residual can be worked out again. A task trains in one state and leaves the one it starts from untouched. */
typedef struct {
    uint64_t task; /* 0 while it is being written */
    uint32_t lineage;
    uint8_t bits;
    bool personal;
    float values[EDGEFL_WEIGHTS];
} state;

static state states[EFL_STATES];
static const edgefl_config *board;
static uint32_t last_round;
static float last_loss;

static struct {
    const efl_task *task;
    const char *problem;
    uint32_t received, began;
    state *before, *after;
    enum { REPLYING, SETTING_ASIDE, SCREENING, FITTING, TRAINING, SURVEYING } stage;
    bool surveyed;
    efl_trainer trainer;
    efl_reply reply;
} work;

void efl_work_clear(const edgefl_config *config) {
    memset(states, 0, sizeof states);
    efl_samples_clear();
    board = config;
    last_round = 0, last_loss = 0;
}

void efl_work_progress(edgefl_status *status) { status->round = last_round, status->loss = last_loss; }

static bool asks(unsigned option) { return work.task->options & option; }

static bool uses_samples(void) {
    return work.task->kind != EFL_KEEP_MODEL || EFL_OWN_SCALING || EFL_DETECTS;
}

static state *state_of(uint64_t task) {
    for (unsigned i = 0; i < EFL_STATES; i++)
        if (EFL_STATES > 1 && task && states[i].task == task) return &states[i];
    return NULL;
}

static void begin_survey(efl_question question, efl_part part) {
    efl_survey_begin(question, part);
    work.stage = SURVEYING, work.surveyed = true;
    work.reply.samples = efl_samples_in(part);
}

static void begin_training(void) {
    const efl_task *task = work.task;
    const state *kept = work.before ? work.before : state_of(task->saved);
    work.after = kept == states ? &states[EFL_STATES - 1] : states;
    work.after->task = 0;
    if (EFL_STATES > 1 && task->after && !work.before) work.reply.remarks |= EFL_STATE_LOST;
    work.trainer = (efl_trainer){
        .training = &task->training,
        .start = efl_store_values(),
        .prototypes = efl_store_prototypes(),
        .weights = work.after->values,
        .velocity = efl_scratch,
    };
    efl_trainer_begin(&work.trainer);
    work.stage = TRAINING;
}

static void end_training(void) {
    const efl_task *task = work.task;
    const state *before = work.before;
    float *values = work.after->values;
    work.stage = REPLYING;
    for (size_t i = 0; i < EDGEFL_WEIGHTS; i++) {
        if (!(fabsf(values[i]) < 1e18f)) {
            work.problem = DIVERGED;
            work.reply.remarks |= EFL_DIVERGED;
            return;
        }
    }
    if (asks(EFL_PERSONAL)) {
        efl_store_choose(values, efl_names(task, EFL_PROTOTYPES));
    } else {
        for (size_t i = 0; i < EDGEFL_WEIGHTS; i++) values[i] -= work.trainer.start.weights[i];
        if (before && !before->personal && before->lineage == task->lineage)
            efl_add_residual(values, before->values, EDGEFL_WEIGHTS, before->bits);
    }
    work.after->task = task->id;
    work.after->lineage = task->lineage;
    work.after->bits = work.reply.bits = task->bits;
    work.after->personal = asks(EFL_PERSONAL);
    work.reply.samples = efl_samples_in(EFL_TRAINING);
    work.reply.steps = work.trainer.steps;
    work.reply.loss = last_loss = work.trainer.loss;
    last_round = task->round;
    if (asks(EFL_WITH_CLASS_MEANS)) begin_survey(EFL_CLASS_MEANS, EFL_TRAINING);
}

static void begin_task(void) {
    const efl_task *task = work.task;
    work.stage = REPLYING;
    if (task->kind == EFL_TRAIN) begin_training();
    if (task->kind == EFL_CLASS_STATISTICS) begin_survey(EFL_CLASS_MEANS, EFL_TRAINING);
    if (task->kind == EFL_EVALUATE && !efl_store_is_whole())
        work.problem = "the model's errors are no longer finite. Lower training.learning_rate";
    else if (task->kind == EFL_EVALUATE)
        begin_survey(EFL_SCORE, asks(EFL_ON_TRAINING_PART) ? EFL_TRAINING : EFL_VALIDATION);
    if (task->kind == EFL_KEEP_MODEL && !efl_model_keep(asks(EFL_INTERIM) ? EDGEFL_INTERIM : EDGEFL_FINAL, task->round))
        work.problem = BROKEN;
}

static void begin_on_parts(void) {
    const efl_task *task = work.task;
    if (work.stage == SCREENING && !efl_samples_in(EFL_TRAINING)) {
        work.problem = "it has no normal sample to learn from: each is labelled as a fault, or raises the alarm";
        work.reply.remarks |= EFL_OWN_FAULT, work.stage = REPLYING;
        return;
    }
    if (task->kind == EFL_DESCRIBE) {
        if (board->pixels) work.reply.remarks |= EFL_PIXELS;
        begin_survey(asks(EFL_WITH_CHANNEL_SUMS) ? EFL_CHANNEL_SUMS : EFL_LABELS, EFL_TRAINING);
        return;
    }
    work.before = state_of(task->after);
    const bool own = asks(EFL_PERSONAL) && work.before && work.before->personal;
    if (task->kind == EFL_KEEP_MODEL && asks(EFL_PERSONAL) && !own) {
        work.problem = "it has no trained weights of its own, so it does not take this model";
        work.stage = REPLYING;
        return;
    }
    efl_store_choose(own ? work.before->values : NULL, efl_names(task, EFL_PROTOTYPES));
    efl_own_begin(task->kind == EFL_EVALUATE || task->kind == EFL_KEEP_MODEL);
    work.stage = FITTING;
}

static void begin_screening(void) {
    if (!EFL_DETECTS || !efl_names(work.task, EFL_CLASSES)) {
        begin_on_parts();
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
        problem = efl_samples_open(board, efl_names(task, EFL_CLASSES), efl_screen_judges());
        if (problem) work.reply.remarks |= EFL_OWN_FAULT;
    }
    if (!(work.problem = problem)) work.stage = SETTING_ASIDE;
}

static void train(uint32_t now) {
    const float allowed = 1000 * TRAINING_SHARE * work.task->seconds;
    if (efl_trainer_advance(&work.trainer)) {
        if (work.trainer.left_in_batch || !(allowed > 0) || (float)(now - work.received) < allowed) return;
        work.reply.remarks |= EFL_CUT_SHORT;
    }
    end_training();
}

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
    if (task->kind == EFL_TRAIN && !asks(EFL_PERSONAL)) {
        efl_begin_section(out, EFL_TAG_UPDATE, efl_encoded_size(EDGEFL_WEIGHTS, task->bits));
        efl_encode(out, work.after->values, EDGEFL_WEIGHTS, task->bits);
    }
    if (work.surveyed) efl_survey_write(out, task->options);
}

static uint32_t write_reply(uint32_t now) {
    efl_writer out = {(uint8_t *)efl_scratch, sizeof efl_scratch, 0, false};
    if (work.task->kind == EFL_EVALUATE && work.surveyed) work.reply.loss = efl_survey_loss();
    work.reply.seconds = (float)(now - work.began) / 1000;
    work.reply.memory_kib = (EFL_BUFFER_BYTES + 1023) / 1024;
    efl_write_reply(&out, &work.reply);
    if (work.problem)
        efl_write_section(&out, EFL_TAG_ERROR, work.problem, (uint32_t)strlen(work.problem));
    else
        write_sections(&out);
    return (uint32_t)out.length;
}

uint32_t efl_work_advance(uint32_t now) {
    if (work.stage == REPLYING) return write_reply(now);
    if (work.stage == TRAINING)
        train(now);
    else if (work.stage == SETTING_ASIDE && !(uses_samples() && efl_samples_advance()))
        begin_screening();
    else if (work.stage == SCREENING && !efl_screen_advance())
        begin_on_parts();
    else if (work.stage == FITTING && !efl_own_advance())
        begin_task();
    else if (work.stage == SURVEYING && !efl_survey_advance())
        work.stage = REPLYING;
    return 0;
}
