/* What the fuzz targets share. A broken property aborts, which libFuzzer reports with its input. */
#ifndef VRL_TESTS_FUZZ_FUZZ_H
#define VRL_TESTS_FUZZ_FUZZ_H

#include "base/arith.h"

#include <vramlet/base.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(property) ((property) ? (void)0 : report_broken(#property, __FILE__, __LINE__))
_Noreturn void report_broken(const char *property, const char *file, int line);

/* Each target has its own. `input` has a NUL after its `bytes`, and may have others before. */
void fuzz(const char *input, size_t bytes);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

/* The caller frees or closes what these four return. */
char *copy_of(const void *data, size_t bytes);
__attribute__((format(printf, 1, 2))) char *text_from(const char *format, ...);
FILE *file_of(const char *data, size_t bytes);
/* As Windows saves it, with a BOM. NULL unless `text` is UTF-8 with no NUL. */
char *utf16_of(const char *text, size_t bytes, bool is_little_endian, size_t *out_bytes);

/* These two judge by the C library's decoder, not by the one under test. */
bool is_utf8(const char *text);
bool is_printable(const char *text);

/* True for VRL_OK. Anything else must be VRL_E_INVALID, with a message that is safe to print. */
bool is_accepted(vrl_status status);

/* Gives a record the checksum that it should have, which a fuzzer would never guess. Returns the
 * length that it states, or 0 if that is impossible. */
size_t seal_record(unsigned char *record, size_t bytes);

#endif
