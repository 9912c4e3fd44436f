/* Lists of strings in one block, each ending with a NUL, as <argz.h> has them. */
#ifndef VRL_CLI_HISTORY_WORDS_H
#define VRL_CLI_HISTORY_WORDS_H

#include <argz.h>
#include <stdbool.h>

/* Zero it to start; free() its `bytes` at the end. */
typedef struct words {
    char *bytes;
    size_t length;
} words;

#define EACH_WORD(each, list)                                                                      \
    for (char *(each) = NULL; ((each) = argz_next((list).bytes, (list).length, (each)));)

/* False when memory has run out. */
static inline bool words_add(words *self, const char *word)
{
    return argz_add(&self->bytes, &self->length, word) == 0;
}

#endif
