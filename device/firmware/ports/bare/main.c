/* A board that takes part in one run, and then stops the emulator. */
#include "../sample_image.h"
#include "board.h"
#include "mqtt.h"

static uint64_t busy_ticks;

static uint32_t milliseconds(void *context) {
    (void)context;
    return board_milliseconds();
}

static void publish(void *context, const char *topic, const uint8_t *payload, size_t length) {
    (void)context;
    mqtt_publish(topic, payload, length);
}

static void log_figure(const char *before, uint32_t number, const char *after) {
    board_log(before);
    board_log_number(number);
    board_log(after);
}

static void log_round(edgefl_status status) {
    const uint32_t thousandths = status.loss < 1e6f ? (uint32_t)(1000 * status.loss + 0.5f) : UINT32_MAX;
    log_figure("Board, round ", status.round, EFL_FROZEN ? ": sending its sums\n" : ": loss ");
    if (EFL_FROZEN) return;
    log_figure("", thousandths / 1000, ".");
    for (uint32_t unit = 100; unit; unit /= 10) board_log_number(thousandths / unit % 10);
    board_log("\n");
}

static edgefl_status take_part(void) {
    for (uint32_t round = 0;;) {
        mqtt_message message;
        const mqtt_event event = mqtt_poll(&message);
        const uint32_t start = board_ticks();
        if (event == MQTT_SUBSCRIBED) edgefl_connected();
        if (event == MQTT_MESSAGE) edgefl_receive(message.topic, message.topic_length, message.payload, message.length);
        if (event == MQTT_REFUSED) board_log("The broker refused the connection or the subscription\n");

        const bool busy = edgefl_poll();
        if (busy || event == MQTT_MESSAGE) busy_ticks += board_ticks() - start;
        const edgefl_status status = edgefl_get_status();
        if (status.round != round) log_round(status);
        round = status.round;
        if (status.state == EDGEFL_FINISHED || status.state == EDGEFL_FAILED || status.state == EDGEFL_REFUSED)
            return status;
        if (!busy && event == MQTT_NOTHING) board_sleep();
    }
}

/* A second image, in the store's upper half, stands for what the sensor reads after the run. */
static void watch(void) {
    edgefl_config later;
    if (!image_attach(&later, BOARD_LATER, BOARD_STORE_SIZE / 2)) return;
    for (uint32_t index = 0; index < image_count(BOARD_LATER); index++)
        if (image_predict(BOARD_LATER, index) == EDGEFL_ALARM) log_figure("Alarm at sample ", index, "\n");
}

int main(void) {
    static char client_id[64 + sizeof "@" EDGEFL_JOB];
    edgefl_config config = {.boot = board_random(), .milliseconds = milliseconds, .publish = publish};
    if (!image_attach(&config, BOARD_STORE, BOARD_STORE_SIZE) || edgefl_start(&config)) {
        board_log("There is no sample image for this model in the store\n");
        return 2;
    }
    strcat(strcpy(client_id, config.device), "@" EDGEFL_JOB);
    mqtt_start(client_id, edgefl_subscription());

    const edgefl_status end = take_part();
    if (end.state != EDGEFL_FINISHED) {
        board_log(end.state == EDGEFL_REFUSED ? "Refused: " : "The run failed: ");
        board_log(end.reason);
        board_log("\n");
        return 1;
    }
    if (end.model != EDGEFL_FINAL) {
        board_log(IMAGE_MISSED);
        return 1;
    }
    board_log("Finished");
    if (*IMAGE_TALLIED) {
        log_figure(": ", image_tally(BOARD_STORE), " of its ");
        log_figure("", image_count(BOARD_STORE), " samples ");
        board_log(IMAGE_TALLIED);
    }
    board_log("\n");
    if (EDGEFL_OBJECTIVE == EDGEFL_ANOMALY) watch();
    log_figure("In the library: ", (uint32_t)(busy_ticks >> 10), " Ki ticks\n");
    log_figure("Stack used: ", board_stack_used(), " bytes\n");
    return 0;
}
