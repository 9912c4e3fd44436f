/* Making, reading and printing JSON. */
#ifndef VRL_CLI_JSON_H
#define VRL_CLI_JSON_H

#include <vramlet/base.h>

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Any bytes will do. NULL gives null. */
json_t *json_text(const char *text);

/* null for a size that is unknown. */
json_t *json_bytes(uint64_t bytes);

/* Takes over `item`, which is NULL when memory has run out. */
vrl_status json_append(json_t *array, json_t *item);

/* A member that is missing or null reads as "", 0 or false. */
const char *text_of(const json_t *object, const char *key);
uint64_t number_of(const json_t *object, const char *key);
bool is_set(const json_t *object, const char *key);
bool has_number(const json_t *object, const char *key);

/* One line of printable ASCII, without its end. False if `write` failed. */
bool json_write(const json_t *value, json_dump_callback_t write, void *context);

/* One line on standard output. Returns the exit code. */
int json_print_and_finish(const json_t *value);

#endif
