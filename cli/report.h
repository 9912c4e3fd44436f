/* The state of the machine's devices. The JSON is the one model, and every view is drawn from it.
 */
#ifndef VRL_CLI_REPORT_H
#define VRL_CLI_REPORT_H

#include <vramlet/ledger.h>

#include <jansson.h>
#include <stdio.h>

/* Anybody can make up devices, so what keeps something for each takes only the first so many. */
#define MAX_WATCHED_DEVICES 32

/* For the devices that `selector` names. With "any": every card, and any other device that has a
 * record. The caller releases it with json_decref(). */
vrl_status report_make(const char *selector, json_t **out);

/* The same for a command that goes on watching: with "any", there may be no device yet. */
vrl_status report_watch(const char *selector, json_t **out);

/* Sets each device's "index" to the number that --gpu takes for it here, if there is one. */
void report_add_indexes(json_t *report);

/* For people: by index, and those with none last. The JSON keeps the order of nvidia-smi. */
void report_sort_by_index(json_t *report);

/* The one place that names a vrl_lease_state. NULL past the last. */
const char *report_state_word(unsigned state);
const char *report_obstacle_word(unsigned obstacle);

/* An entry's state, spelt for people. */
#define STATE_LABEL_BYTES 24
#define STATE_LABEL(entry) report_state_label((entry), (char[STATE_LABEL_BYTES]){0})
const char *report_state_label(const json_t *entry, char out[STATE_LABEL_BYTES]);

bool report_is_in_state(const json_t *entry, vrl_lease_state state);

/* Then its first note says why. */
bool report_is_troubled(const json_t *entry);

/* A field's sum over a device's "leases" or its "queue". */
uint64_t report_sum(const json_t *device, const char *list, const char *field);

/* The first lease or waiter with that id, at any depth, or NULL. */
const json_t *report_find_entry(const json_t *report, vrl_lease_id id);

/* How long an entry has run or waited, or a submitted job has waited. 0 if that is unknown. */
uint64_t report_age_ns(const json_t *entry);

void report_print(const json_t *report, FILE *out);

#endif
