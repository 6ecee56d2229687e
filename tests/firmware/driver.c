/* The library with no network and no real clock. Each line of input is a command; a line "." ends its answer. */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>

#include "../ports/sample_image.h"

#define ROOM (4 << 20) /* for a sample image */

static uint32_t now = UINT32_MAX - 3000; /* so that every test crosses the clock's wrap */

static uint32_t milliseconds(void *context) { return (void)context, now; }

static void print_hex(void *context, const void *bytes, size_t length) {
    (void)context;
    for (size_t i = 0; i < length; i++) printf("%02x", ((const uint8_t *)bytes)[i]);
}

static void publish(void *context, const char *topic, const uint8_t *payload, size_t length) {
    printf("%s ", topic);
    print_hex(context, payload, length);
    puts("");
}

/* The next word, as bytes in a block of just their size, so that the sanitizer sees any read past them. */
static void *next_bytes(size_t *length) {
    const char *hex = strtok(NULL, " \n") + 1;
    uint8_t *bytes = malloc(*length = strlen(hex) / 2);
    for (size_t i = 0; i < *length; i++) bytes[i] = (uint8_t)strtol((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return bytes;
}

static uint32_t next_number(void) { return (uint32_t)atol(strtok(NULL, " \n")); }

int main(void) {
    edgefl_config config = {.milliseconds = milliseconds, .publish = publish};
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, stdin) > 0; puts("."), fflush(stdout)) {
        const char *command = strtok(line, " \n");
        size_t length, topic_length;
        void *bytes = NULL;
        if (!strcmp(command, "start")) {
            free(config.context);
            void *image = realloc(next_bytes(&length), ROOM);
            config.boot++;
            if (!image_attach(&config, image, length)) return 2;
            printf("%d\n", edgefl_start(&config));
            edgefl_connected();
        } else if (!strcmp(command, "hold")) { /* any readings must keep their gains */
            bytes = next_bytes(&length);
            memcpy(config.context, bytes, length);
        } else if (!strcmp(command, "readings")) {
            float scores[EDGEFL_CLASSES] = {0};
            printf("%d ", edgefl_predict_readings(bytes = next_bytes(&length), scores));
            print_hex(NULL, scores, sizeof scores), puts("");
        } else if (!strcmp(command, "clipped")) {
            printf("%u\n", (unsigned)edgefl_get_status().clipped);
        } else if (!strcmp(command, "receive")) {
            char *topic = next_bytes(&topic_length);
            bytes = next_bytes(&length);
            edgefl_receive(topic, topic_length, bytes, length);
            free(topic);
        } else if (!strcmp(command, "poll")) {
            const uint32_t each = next_number();
            for (uint32_t left = next_number(); left && (now += each, edgefl_poll()); left--) continue;
        } else if (!strcmp(command, "predict")) {
            float scores[EDGEFL_CLASSES] = {0};
            printf("%d ", edgefl_predict(bytes = next_bytes(&length), scores));
            print_hex(NULL, scores, sizeof scores), puts("");
        } else if (!strcmp(command, "save")) {
            edgefl_save(print_hex, NULL), puts("");
        } else if (!strcmp(command, "restore")) {
            bytes = next_bytes(&length);
            printf("%d\n", edgefl_restore(bytes, length));
        } else if (!strcmp(command, "leave")) {
            edgefl_leave();
        } else if (!strcmp(command, "connected")) {
            edgefl_connected();
        } else if (!strcmp(command, "model")) {
            printf("%d %u\n", edgefl_get_status().model, (unsigned)edgefl_get_status().model_round);
        } else if (!strcmp(command, "status")) {
            printf("%d\n", edgefl_get_status().state);
        }
        free(bytes);
    }
    free(line);
    free(config.context);
    return 0;
}
