#include "screen.h"

#include "model.h"

/* A fault near the threshold raises only some alarms, and its other windows would lift the threshold over the rest.
 * So this many alarms, each within GAP samples of the one before, take those among and after them too. */
#define EPISODE_ALARMS 3
#define OVERLAP (EFL_OVERLAPS + 1u)
#define GAP (32 * OVERLAP)

static struct {
    uint32_t next, alarms, first, last; /* the alarms so far that lie close together */
    bool episode;
} screen;

bool efl_screen_judges(void) {
    edgefl_status status;
    efl_model_describe(&status);
    return EFL_DETECTS && status.model != EDGEFL_ABSENT && status.model != EDGEFL_IN_TRAINING;
}

void efl_screen_begin(void) { screen.next = screen.alarms = 0, screen.episode = false; }

static void note_alarm(uint32_t index) {
    if (!screen.alarms++) screen.first = index;
    screen.last = index;
    if (screen.episode || screen.alarms < EPISODE_ALARMS || index - screen.first < (EPISODE_ALARMS - 1) * OVERLAP)
        return;
    screen.episode = true;
    for (uint32_t among = screen.first > OVERLAP ? screen.first - OVERLAP : 0; among < index; among++)
        if (!(efl_samples_verdict(among) <= 0.5f)) efl_samples_drop(among);
}

bool efl_screen_advance(void) {
    if (!EFL_DETECTS || screen.next == efl_samples_count()) return false;
    const uint32_t index = screen.next++;
    const float verdict = efl_samples_verdict(index);
    if (screen.alarms && index - screen.last > GAP) screen.alarms = 0, screen.episode = false;
    if (verdict <= 0.5f) return true;
    const bool fault = verdict > 0.5f;
    const bool alarm = !fault && efl_screen_judges() && efl_predict(efl_sample_at(index), NULL) == EDGEFL_ALARM;
    if (alarm) note_alarm(index);
    if (fault || alarm || screen.episode) efl_samples_drop(index);
    return true;
}
