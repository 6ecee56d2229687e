/* The yardstick: SGD for the MLP 64-32-10 as one would write it by hand, on samples that are already normalised.
 * It reads the same trial as ports/bare/measure.c, and logs the same two spans. */
#include <math.h>

#include "../sample_image.h"
#include "board.h"

enum { INPUTS = 64, HIDDEN = 32, OUTPUTS = 10 };

typedef struct {
    float w1[HIDDEN][INPUTS], b1[HIDDEN], w2[OUTPUTS][HIDDEN], b2[OUTPUTS];
} network;

typedef struct {
    uint32_t batch_size, steps;
    float learning_rate, unused[5], scaling[2 * INPUTS];
    network start;
} trial;

network net, gradient;
float hidden[HIDDEN], scores[OUTPUTS], loss;

static void forward(const float *x) {
    for (int j = 0; j < HIDDEN; j++) {
        float sum = net.b1[j];
        for (int i = 0; i < INPUTS; i++) sum += net.w1[j][i] * x[i];
        hidden[j] = sum > 0 ? sum : 0;
    }
    for (int k = 0; k < OUTPUTS; k++) {
        float sum = net.b2[k];
        for (int j = 0; j < HIDDEN; j++) sum += net.w2[k][j] * hidden[j];
        scores[k] = sum;
    }
}

/* total += scale · the gradient for one sample */
static void backward(const float *x, uint32_t label, float scale, network *total) {
    float error[OUTPUTS], top = scores[0], sum = 0;
    for (int k = 1; k < OUTPUTS; k++) top = scores[k] > top ? scores[k] : top;
    for (int k = 0; k < OUTPUTS; k++) sum += error[k] = expf(scores[k] - top);
    loss += logf(sum) + top - scores[label];
    for (int k = 0; k < OUTPUTS; k++) {
        error[k] = scale * (error[k] / sum - (k == (int)label));
        total->b2[k] += error[k];
    }
    for (int j = 0; j < HIDDEN; j++) {
        if (hidden[j] == 0) continue;
        float back = 0;
        for (int k = 0; k < OUTPUTS; k++) {
            back += error[k] * net.w2[k][j];
            total->w2[k][j] += error[k] * hidden[j];
        }
        total->b1[j] += back;
        for (int i = 0; i < INPUTS; i++) total->w1[j][i] += back * x[i];
    }
}

static void descend(float rate) {
    float *weights = (float *)&net, *sums = (float *)&gradient;
    for (unsigned i = 0; i < sizeof net / sizeof(float); i++) {
        weights[i] -= rate * sums[i];
        sums[i] = 0;
    }
}

int main(void) {
    const trial *given = BOARD_STORE;
    const sample_image *image = (const sample_image *)(given + 1);
    const float(*samples)[INPUTS] = (const void *)(image->words + image->count);
    const uint32_t batch = given->batch_size;
    net = given->start;

    const uint32_t start = board_ticks();
    for (uint32_t n = 0; n < given->steps * batch; n++) {
        const uint32_t i = n % image->count;
        forward(samples[i]);
        if (batch == 1) {
            backward(samples[i], image->words[i], -given->learning_rate, &net);
        } else {
            backward(samples[i], image->words[i], 1.0f / batch, &gradient);
            if ((n + 1) % batch == 0) descend(given->learning_rate);
        }
    }
    const uint32_t trained = board_ticks();
    for (uint32_t i = 0; i < image->count; i++) forward(samples[i]);
    const uint32_t predicted = board_ticks();

    board_log_number(trained - start);
    board_log(" ");
    board_log_number(predicted - trained);
    return !isfinite(loss);
}
