/* What `top` remembers from one report to the next. */
#ifndef VRL_CLI_TOP_PAST_H
#define VRL_CLI_TOP_PAST_H

#include "report.h"

#include "device/device.h"

#include <time.h>

#define TREND_SAMPLES 512
#define KEPT_EVENTS 32
#define LETTERS 26

typedef struct trend {
    char uuid[DEVICE_UUID_BYTES];
    uint16_t samples[TREND_SAMPLES]; /* a ring */
    size_t first_turn;
    size_t last_turn; /* 0 if it is vacant */
} trend;

typedef struct event {
    time_t time;
    char text[2 * VRL_MAX_TASK_BYTES];
} event;

/* Zero it to start. */
typedef struct past {
    size_t turn; /* how many reports it has seen */
    trend trends[MAX_WATCHED_DEVICES];
    event events[KEPT_EVENTS]; /* a ring */
    size_t event_count;
    vrl_lease_id lettered[LETTERS];
} past;

/* `before` is the report of the last call, or NULL. */
void past_add(past *self, const json_t *before, const json_t *now);

/* What was in use, in thousandths of the device. 0 before the device was first seen. */
unsigned past_use(const past *self, const json_t *device, size_t turns_ago);

/* NULL past the oldest. */
const event *past_event(const past *self, size_t events_ago);

/* A lease keeps its letter for life. LETTERS if it has none. */
unsigned past_letter(const past *self, const json_t *lease);

#endif
