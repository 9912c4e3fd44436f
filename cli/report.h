/* The state of the machine's devices. The JSON is the one model, and the table is drawn from it. */
#ifndef VRL_CLI_REPORT_H
#define VRL_CLI_REPORT_H

#include <vramlet/base.h>

#include <jansson.h>
#include <stdio.h>

/* For the devices that `selector` names. With "any": every card, and any other device that has a
 * claim. The caller releases it with json_decref(). */
vrl_status report_make(const char *selector, json_t **out);

void report_print(const json_t *report, FILE *out);

#endif
