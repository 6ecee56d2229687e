#include "task_check.h"

#include <string.h>

#include "blob_store.h"

#define CANNOT(what) "its firmware cannot do: " what
#define BUILD_AGAIN "Build it again with `edgefl firmware`"

static bool differs(const efl_task *task, efl_role role, const uint8_t *digest) {
    return efl_names(task, role) && memcmp(task->blobs[role].digest, digest, EFL_DIGEST);
}

static const char *missing_capability(const efl_task *task) {
    const efl_training *training = &task->training;
    const float extras = training->weight_decay + training->proximal + training->label_offset;
    if (task->kind == (EFL_FROZEN ? EFL_TRAIN : EFL_FEATURE_SUMS))
        return "its firmware is for another strategy. " BUILD_AGAIN;
    if (!EFL_STATES && task->kind == EFL_TRAIN && (training->max_steps != 1 || extras > 0))
        return "its firmware takes only the single steps of soap. " BUILD_AGAIN;
    if (!EFL_STATES && task->kind == EFL_CLASS_STATISTICS) return CANNOT("class statistics");
    if (task->training.optimizer) return CANNOT("adam");
    if (task->training.crop || task->training.flip) return CANNOT("augmentation");
    if (task->training.clip > 0 && !EFL_CLIPS) return CANNOT("gradient clipping");
    if (task->training.label_offset > 0 && EFL_HEAD_BIAS_AT < 0) return CANNOT("label offset");
    if (task->selector) return CANNOT("herding");
    if (task->options & EFL_WITH_FEATURE_SCATTER) return CANNOT("feature scatter");
    if (task->options & EFL_PERSONAL && EFL_STATES < 2 && !EFL_FROZEN) return CANNOT("personal model");
    if (efl_names(task, EFL_PROTOTYPES) && !EDGEFL_PROTOTYPE_VALUES) return CANNOT("prototypes");
    if (efl_names(task, EFL_CONTROL)) return CANNOT("control variate");
    if (efl_names(task, EFL_SHARED_SAMPLES)) return CANNOT("shared samples");
    if (efl_names(task, EFL_HISTOGRAM_SCALE)) return CANNOT("value histograms");
    if (efl_names(task, EFL_MODEL_FILE)) return CANNOT("model file");
    return NULL;
}

const char *efl_check_task(const efl_task *task) {
    const char *missing = missing_capability(task);
    if (missing) return missing;
    if (!EFL_LABELLED && differs(task, EFL_CLASSES, efl_classes_digest))
        return "the fleet's targets are not its firmware's, which are " EFL_CLASSES_IN_WORDS ". " BUILD_AGAIN;
    if (differs(task, EFL_CLASSES, efl_classes_digest))
        return "the fleet's classes are not its firmware's, which are " EFL_CLASSES_IN_WORDS
               ". List the classes in the job's data.classes. " BUILD_AGAIN;
    if (edgefl_column_names[0] && differs(task, EFL_COLUMNS, efl_columns_digest))
        return "the fleet's columns are not its firmware's, which are " EFL_COLUMNS_IN_WORDS
               ". List the columns in the job's data.features. " BUILD_AGAIN;
    if (task->kind == EFL_DESCRIBE) return NULL;
    if (!efl_names(task, EFL_PROGRAM) || differs(task, EFL_PROGRAM, efl_program_digest))
        return "its firmware was built for another program. " BUILD_AGAIN;
    return efl_store_suits(task) ? NULL : "the task's model, constants or prototypes do not fit its program";
}
