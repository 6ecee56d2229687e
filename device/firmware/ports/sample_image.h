/* Where both example ports get their id and samples: an image that `edgefl firmware --id ID --data PATH` writes.
 * A real board has its own three sample callbacks instead. */
#ifndef SAMPLE_IMAGE_H
#define SAMPLE_IMAGE_H

#include <string.h>

#include "edgefl.h"

typedef struct {
    char start[8]; /* "EFLS", then the format as a u32 */
    char device[68];
    uint32_t pixels, count, sample_values;
    uint32_t words[]; /* `count` labels, then each sample's values as float32, then any targets likewise */
} sample_image;

static inline uint32_t image_count(void *image) { return ((const sample_image *)image)->count; }

static inline uint32_t image_label(void *image, uint32_t index) { return ((const sample_image *)image)->words[index]; }

static inline void image_values(void *context, uint32_t index, float *x) {
    const sample_image *image = context;
    memcpy(x, image->words + image->count + (size_t)index * EDGEFL_SAMPLE_VALUES, EDGEFL_SAMPLE_VALUES * sizeof *x);
}

#define IMAGE_TARGETS (EDGEFL_OBJECTIVE == EDGEFL_CLASSIFICATION ? 0 : EDGEFL_OUTPUTS)

static inline void image_targets(void *context, uint32_t index, float *y) {
    const sample_image *image = context;
    const uint32_t *targets = image->words + (size_t)image->count * (1 + EDGEFL_SAMPLE_VALUES);
    memcpy(y, targets + (size_t)index * IMAGE_TARGETS, IMAGE_TARGETS * sizeof *y);
}

/* Point the config at the image. False if those `size` bytes do not hold samples of this model's size. */
static inline bool image_attach(edgefl_config *config, sample_image *image, size_t size) {
    if (size < sizeof *image || memcmp(image->start, "EFLS\1\0\0\0", 8) || image->device[64] ||
        image->sample_values != EDGEFL_SAMPLE_VALUES ||
        image->count > (size - sizeof *image) / (4 + 4 * EDGEFL_SAMPLE_VALUES + 4 * IMAGE_TARGETS))
        return false;
    config->device = image->device;
    config->pixels = image->pixels;
    config->context = image;
    config->sample_count = image_count;
    config->sample_label = image_label;
    config->sample_values = image_values;
    config->sample_targets = image_targets;
    return true;
}

/* How many of the samples the board's model gets right; for anomalies, at how many it raises the alarm. */
static inline uint32_t image_tally(sample_image *image) {
    uint32_t tally = 0;
    for (uint32_t index = 0; index < image->count; index++) {
        const void *x = image->words + image->count + (size_t)index * EDGEFL_SAMPLE_VALUES;
        const int sought = EDGEFL_OBJECTIVE == EDGEFL_ANOMALY ? EDGEFL_ALARM : (int)image->words[index];
        tally += edgefl_predict(x, NULL) == sought;
    }
    return tally;
}

#define IMAGE_TALLIED \
    (EDGEFL_OBJECTIVE == EDGEFL_CLASSIFICATION ? "right" : EDGEFL_OBJECTIVE == EDGEFL_ANOMALY ? "raise the alarm" : "")
#define IMAGE_MISSED "The run ended before its final model reached this board. Serving the job again sends it.\n"

#endif
