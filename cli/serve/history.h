/* The last ten minutes, a sample a second, so that the page has a timeline as soon as it opens. */
#ifndef VRL_CLI_SERVE_HISTORY_H
#define VRL_CLI_SERVE_HISTORY_H

#include <event2/buffer.h>
#include <jansson.h>
#include <stdbool.h>

#define HISTORY_SAMPLES 600

typedef struct history {
    char *samples[HISTORY_SAMPLES]; /* as text, which is a tenth of the size; a ring */
    size_t added;
} history;

/* When memory runs out, the timeline has a gap. */
void history_add(history *self, const json_t *report);

/* The latest `count` samples, oldest first. False when memory ran out. */
bool history_write(const history *self, size_t count, struct evbuffer *out);

void history_free(history *self);

#endif
