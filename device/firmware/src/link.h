/* The board's end of the link: its topics, its one outgoing message, and its timers. */
#ifndef EFL_LINK_H
#define EFL_LINK_H

#include "edgefl.h"
#include "wire.h"

/* False if a name cannot be part of a topic. The config must stay where it is. */
bool efl_link_open(const edgefl_config *config);
/* Whether the topic is this board's for that kind of message. */
bool efl_link_is(const char *topic, size_t length, const char *kind);

/* Write a message into the writer that efl_draft returns, then send it. */
efl_writer *efl_draft(void);
void efl_send(const char *kind);

/* Milliseconds until the next try: `first`, doubled for each attempt up to ten seconds, with jitter. */
uint32_t efl_backoff(uint32_t first, uint32_t attempts);
/* From `least` to a quarter more, so that a fleet does not speak in step. */
uint32_t efl_jittered(uint32_t least);

static inline bool efl_due(uint32_t time, uint32_t now) { return now - time < UINT32_C(0x80000000); }

#endif
