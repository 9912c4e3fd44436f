#include "ledger/ranking.h"

#include "base/error.h"

#include <stdlib.h>

#define WORDS 3
#define DIGIT_BITS 8
#define DIGITS (1U << DIGIT_BITS)

/* The rank is copied, since a thousand claims do not fit in a core's cache and these do. */
typedef struct entry {
    uint64_t words[WORDS]; /* the least significant first */
    claim *claim;
} entry;

static entry entry_of(claim *each)
{
    uint64_t lowness = (uint64_t)((int64_t)INT32_MAX - each->rank.priority);
    return (entry){{each->rank.id, each->rank.arrival_ns, lowness}, each};
}

static void sort_by_digit(const entry *from, entry *to, size_t count, unsigned word, unsigned shift)
{
    size_t places[DIGITS + 1] = {0};
    for (size_t i = 0; i < count; i++)
        places[(from[i].words[word] >> shift) % DIGITS + 1]++;
    for (unsigned digit = 1; digit < DIGITS; digit++)
        places[digit] += places[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[places[(from[i].words[word] >> shift) % DIGITS]++] = from[i];
}

vrl_status ranking_sort(claim **claims, size_t count)
{
    if (count < 2)
        return VRL_OK;
    entry *room = reallocarray(NULL, 2 * count, sizeof *room);
    if (!room)
        return FAIL_HOST_OOM();
    entry *sorted = room;
    entry *spare = room + count;
    uint64_t varying_bits[WORDS] = {0};
    for (size_t i = 0; i < count; i++) {
        sorted[i] = entry_of(claims[i]);
        for (unsigned word = 0; word < WORDS; word++)
            varying_bits[word] |= sorted[i].words[word] ^ sorted[0].words[word];
    }
    for (unsigned word = 0; word < WORDS; word++) {
        for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
            if ((varying_bits[word] >> shift) % DIGITS == 0)
                continue;
            entry *emptied = sorted;
            sort_by_digit(sorted, spare, count, word, shift);
            sorted = spare;
            spare = emptied;
        }
    }
    for (size_t i = 0; i < count; i++)
        claims[i] = sorted[i].claim;
    free(room);
    return VRL_OK;
}
