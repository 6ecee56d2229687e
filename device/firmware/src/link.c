#include "link.h"

#include <string.h>

#include "random.h"

#define LONGEST_NAME 64
#define LONGEST_WAIT 10000
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static const edgefl_config *board;
static char up[EDGEFL_MAX_TOPIC], down[EDGEFL_MAX_TOPIC];
static size_t up_length, down_length; /* without the kind */
static uint8_t payload[EDGEFL_MAX_PAYLOAD];
static efl_writer draft;
static uint32_t draws;

static bool is_name(const char *name) {
    return name && strspn(name, ALPHANUMERIC) && strlen(name) <= LONGEST_NAME &&
           !name[strspn(name, ALPHANUMERIC "_.-")];
}

static size_t begin_topic(char *topic, const char *job, const char *direction) {
    strcat(strcat(strcat(strcat(strcpy(topic, "edgefl/"), job), direction), board->device), "/");
    return strlen(topic);
}

bool efl_link_open(const edgefl_config *config) {
    const char *job = config->job ? config->job : EDGEFL_JOB;
    if (!is_name(job) || !is_name(config->device)) return false;
    board = config;
    up_length = begin_topic(up, job, "/up/");
    down_length = begin_topic(down, job, "/down/");
    strcat(down, "+");
    draws = config->boot;
    for (const char *letter = config->device; *letter; letter++) draws = efl_mix(draws + (uint8_t)*letter);
    return true;
}

const char *edgefl_subscription(void) { return down; }

bool efl_link_is(const char *topic, size_t length, const char *kind) {
    return length == down_length + strlen(kind) && !memcmp(topic, down, down_length) &&
           !memcmp(topic + down_length, kind, length - down_length);
}

efl_writer *efl_draft(void) {
    draft = (efl_writer){payload, sizeof payload, 0, false};
    return &draft;
}

void efl_send(const char *kind) {
    strcpy(up + up_length, kind);
    board->publish(board->context, up, payload, draft.length);
}

uint32_t efl_jittered(uint32_t least) { return least + efl_mix(draws++) % (least / 4 + 1); }

uint32_t efl_backoff(uint32_t first, uint32_t attempts) {
    const uint32_t wait = first << (attempts < 8 ? attempts : 8);
    return efl_jittered(wait < LONGEST_WAIT ? wait : LONGEST_WAIT);
}
