#include "suggestion.h"

#include "base/arith.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

/* A word may have one slip for each so many letters. */
#define LETTERS_PER_SLIP 3

static bool is_same(char typed, char meant)
{
    return tolower((unsigned char)typed) == meant;
}

/* The fewest letters that are added, dropped, changed, or swapped with the next. */
static unsigned edit_distance(const char *typed, size_t rows, const char *word, size_t columns)
{
    uint64_t costs[SUGGESTION_BYTES][SUGGESTION_BYTES];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            uint64_t cost = i + j;
            if (i && j)
                cost = min_u64(costs[i - 1][j - 1] + !is_same(typed[i - 1], word[j - 1]),
                               min_u64(costs[i - 1][j], costs[i][j - 1]) + 1);
            if (i > 1 && j > 1 && is_same(typed[i - 1], word[j - 2]) &&
                is_same(typed[i - 2], word[j - 1]))
                cost = min_u64(cost, costs[i - 2][j - 2] + 1);
            costs[i][j] = cost;
        }
    }
    return (unsigned)costs[rows][columns];
}

suggestion suggestion_make(const char *typed)
{
    return (suggestion){.typed = typed,
                        .distance = (unsigned)max_u64(strlen(typed) / LETTERS_PER_SLIP, 1) + 1};
}

void suggestion_consider(suggestion *self, const char *word)
{
    size_t typed_length = strlen(self->typed);
    size_t length = strlen(word);
    if (typed_length >= SUGGESTION_BYTES || length >= SUGGESTION_BYTES)
        return;
    unsigned distance = edit_distance(self->typed, typed_length, word, length);
    if (typed_length && strncmp(word, self->typed, typed_length) == 0)
        distance = (unsigned)min_u64(distance, 1);
    if (distance < self->distance) {
        self->word = word;
        self->distance = distance;
    }
}
