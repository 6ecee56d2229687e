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
    /* `count` labels, then each sample's values as float32, then any targets likewise. Format 2 has 16-bit readings
     * for values, each sample's padded to whole words, and ends with each channel's gain and then each one's offset. */
    uint32_t words[];
} sample_image;

#define IMAGE_TARGETS (EDGEFL_OBJECTIVE == EDGEFL_CLASSIFICATION ? 0 : EDGEFL_OUTPUTS)

static inline bool image_has_readings(const sample_image *image) { return image->start[4] == 2; }

static inline size_t image_words(const sample_image *image) {
    return image_has_readings(image) ? (EDGEFL_SAMPLE_VALUES + 1) / 2 : EDGEFL_SAMPLE_VALUES;
}

static inline const void *image_sample(const sample_image *image, uint32_t index) {
    return image->words + image->count + index * image_words(image);
}

static inline const float *image_answers(const sample_image *image, uint32_t index) {
    return (const float *)image_sample(image, image->count) + (size_t)index * IMAGE_TARGETS;
}

static inline uint32_t image_count(void *image) { return ((const sample_image *)image)->count; }

static inline uint32_t image_label(void *image, uint32_t index) { return ((const sample_image *)image)->words[index]; }

static inline void image_values(void *image, uint32_t index, float *x) {
    memcpy(x, image_sample(image, index), EDGEFL_SAMPLE_VALUES * sizeof *x);
}

static inline void image_readings(void *image, uint32_t index, int16_t *counts) {
    memcpy(counts, image_sample(image, index), EDGEFL_SAMPLE_VALUES * sizeof *counts);
}

static inline void image_targets(void *image, uint32_t index, float *y) {
    memcpy(y, image_answers(image, index), IMAGE_TARGETS * sizeof *y);
}

/* Point the config at the image. False if those `size` bytes do not hold samples of this model's size. */
static inline bool image_attach(edgefl_config *config, sample_image *image, size_t size) {
    if (size < sizeof *image || (memcmp(image->start, "EFLS\1\0\0\0", 8) && memcmp(image->start, "EFLS\2\0\0\0", 8)))
        return false;
    const bool raw = image_has_readings(image);
    const size_t fixed = sizeof *image + raw * 8 * EDGEFL_CHANNELS;
    if (size < fixed || image->device[64] || image->sample_values != EDGEFL_SAMPLE_VALUES ||
        image->count > (size - fixed) / (4 + 4 * image_words(image) + 4 * IMAGE_TARGETS))
        return false;
    config->device = image->device;
    config->pixels = image->pixels;
    config->context = image;
    config->sample_count = image_count;
    config->sample_label = image_label;
    config->sample_values = raw ? NULL : image_values;
    config->sample_readings = raw ? image_readings : NULL;
    config->reading_gains = raw ? image_answers(image, image->count) : NULL;
    config->reading_offsets = raw ? config->reading_gains + EDGEFL_CHANNELS : NULL;
    config->sample_targets = image_targets;
    return true;
}

/* Readings must be those of the image that edgefl_start was given. */
static inline int image_predict(const sample_image *image, uint32_t index) {
    const void *x = image_sample(image, index);
    return image_has_readings(image) ? edgefl_predict_readings(x, NULL) : edgefl_predict(x, NULL);
}

/* How many of the samples the board's model gets right; for anomalies, at how many it raises the alarm. */
static inline uint32_t image_tally(sample_image *image) {
    uint32_t tally = 0;
    for (uint32_t index = 0; index < image->count; index++)
        tally += image_predict(image, index) ==
                 (EDGEFL_OBJECTIVE == EDGEFL_ANOMALY ? EDGEFL_ALARM : (int)image->words[index]);
    return tally;
}

#define IMAGE_TALLIED \
    (EDGEFL_OBJECTIVE == EDGEFL_CLASSIFICATION ? "right" : EDGEFL_OBJECTIVE == EDGEFL_ANOMALY ? "raise the alarm" : "")
#define IMAGE_MISSED "The run ended before its final model reached this board. Serving the job again sends it.\n"

#endif
