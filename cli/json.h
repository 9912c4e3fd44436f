/* Making and printing JSON. */
#ifndef VRL_CLI_JSON_H
#define VRL_CLI_JSON_H

#include <jansson.h>
#include <stdint.h>

/* Any bytes will do, up to an error message's length. NULL gives null. */
json_t *json_text(const char *text);

/* null for a size that is unknown. */
json_t *json_bytes(uint64_t bytes);

/* One line on standard output. Returns the exit code. */
int json_print_and_finish(const json_t *value);

#endif
