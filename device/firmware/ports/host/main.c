/* The library on a POSIX host, over libmosquitto: edgefl_host HOST PORT SAMPLES [JOB] */
#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <mosquitto.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "../sample_image.h"

#define KEEPALIVE 15

static struct mosquitto *client;

static uint32_t milliseconds(void *context) {
    struct timespec now;
    (void)context;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)(now.tv_sec * 1000 + now.tv_nsec / 1000000);
}

static void publish(void *context, const char *topic, const uint8_t *payload, size_t length) {
    (void)context;
    mosquitto_publish(client, NULL, topic, (int)length, payload, 0, false);
}

static void on_connect(struct mosquitto *self, void *context, int refusal) {
    (void)context;
    if (refusal) {
        fprintf(stderr, "%s\n", mosquitto_connack_string(refusal));
        exit(EXIT_FAILURE);
    }
    mosquitto_subscribe(self, NULL, edgefl_subscription(), 0);
}

static void on_subscribe(struct mosquitto *self, void *context, int id, int count, const int *granted) {
    (void)self, (void)context, (void)id, (void)count, (void)granted;
    edgefl_connected();
}

static void on_message(struct mosquitto *self, void *context, const struct mosquitto_message *message) {
    (void)self, (void)context;
    edgefl_receive(message->topic, strlen(message->topic), message->payload, (size_t)message->payloadlen);
}

static bool attach_file(edgefl_config *config, const char *path) {
    struct stat about;
    const int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &about)) return false;
    void *image = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    return image != MAP_FAILED && image_attach(config, image, (size_t)about.st_size);
}

static edgefl_status take_part(void) {
    for (uint32_t round = 0;;) {
        const bool busy = edgefl_poll();
        const edgefl_status status = edgefl_get_status();
        if (status.round != round && EFL_FROZEN) printf("Round %u: sending its sums\n", (unsigned)status.round);
        if (status.round != round && !EFL_FROZEN) printf("Round %u: loss %.4f\n", (unsigned)status.round, status.loss);
        round = status.round;
        if (status.state == EDGEFL_FINISHED || status.state == EDGEFL_FAILED || status.state == EDGEFL_REFUSED)
            return status;
        if (mosquitto_loop(client, busy ? 0 : 100, 1) != MOSQ_ERR_SUCCESS) {
            sleep(1);
            mosquitto_reconnect(client);
        }
    }
}

int main(int count, char **arguments) {
    if (count < 4 || count > 5) return fprintf(stderr, "Usage: %s HOST PORT SAMPLES [JOB]\n", arguments[0]), 2;
    edgefl_config config = {.job = count == 5 ? arguments[4] : EDGEFL_JOB};
    config.milliseconds = milliseconds;
    config.publish = publish;
    config.boot = milliseconds(NULL) ^ (uint32_t)getpid() << 16;
    if (!attach_file(&config, arguments[3]))
        return fprintf(stderr, "%s is not a sample image for this model.\n", arguments[3]), 2;
    if (edgefl_start(&config)) return fprintf(stderr, "The job's or the device's name cannot be in a topic.\n"), 2;
    setvbuf(stdout, NULL, _IOLBF, 0);

    char id[EDGEFL_MAX_TOPIC];
    snprintf(id, sizeof id, "%s@%s", config.device, config.job);
    mosquitto_lib_init();
    if (!(client = mosquitto_new(id, true, NULL))) return perror("mosquitto_new"), 1;
    mosquitto_int_option(client, MOSQ_OPT_TCP_NODELAY, 1);
    mosquitto_username_pw_set(client, getenv("EDGEFL_USERNAME"), getenv("EDGEFL_PASSWORD"));
    mosquitto_connect_callback_set(client, on_connect);
    mosquitto_subscribe_callback_set(client, on_subscribe);
    mosquitto_message_callback_set(client, on_message);
    const int failure = mosquitto_connect(client, arguments[1], atoi(arguments[2]), KEEPALIVE);
    if (failure) fprintf(stderr, "Not connected yet: %s\n", mosquitto_strerror(failure));

    const edgefl_status end = take_part();
    if (end.state == EDGEFL_FINISHED && end.model != EDGEFL_FINAL)
        printf(IMAGE_MISSED);
    else if (end.state == EDGEFL_FINISHED && !*IMAGE_TALLIED)
        printf("Finished\n");
    else if (end.state == EDGEFL_FINISHED)
        printf("Finished: %u of its %u samples %s\n", (unsigned)image_tally(config.context),
               (unsigned)image_count(config.context), IMAGE_TALLIED);
    else
        printf("%s: %s\n", end.state == EDGEFL_REFUSED ? "Refused" : "The run failed", end.reason);
    mosquitto_disconnect(client);
    mosquitto_destroy(client);
    mosquitto_lib_cleanup();
    return end.state != EDGEFL_FINISHED || end.model != EDGEFL_FINAL;
}
