/* Quantities as people type and read them. No function here depends on the locale. */
#ifndef VRL_BASE_UNITS_H
#define VRL_BASE_UNITS_H

#include <vramlet/base.h>

/* Text that lasts to the end of the enclosing block, for use as a printf argument. */
#define SIZE_TEXT(bytes) vrl_size_format((bytes), (char[VRL_SIZE_TEXT_BYTES]){0})
#define DURATION_TEXT(ns) duration_format((ns), (char[VRL_SIZE_TEXT_BYTES]){0})

const char *duration_format(uint64_t ns, char text[VRL_SIZE_TEXT_BYTES]);

/* "0.85" or "85%", above 0 and at most the whole. */
vrl_status share_parse(const char *text, uint64_t *out_ppm);

vrl_status integer_parse(const char *text, int64_t lowest, int64_t highest, int64_t *out);

#endif
