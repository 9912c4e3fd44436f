#include "swap_words.h"

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"

void words_for_swapped(uint64_t swapped_bytes, uint64_t ram_bytes, uint64_t disk_bytes,
                       const char *verb, char *out, size_t out_bytes)
{
    if (ram_bytes == swapped_bytes && !disk_bytes)
        text_append(out, out_bytes, "%s%s in host RAM", SIZE_TEXT(ram_bytes), verb);
    else
        text_append(out, out_bytes, "%s%s off the card, with %s in host RAM",
                    SIZE_TEXT(swapped_bytes), verb, SIZE_TEXT(ram_bytes));
    if (disk_bytes)
        text_append(out, out_bytes, " and %s on disk", SIZE_TEXT(disk_bytes));
}

void words_for_immovable(uint64_t bytes, unsigned reasons, char *out, size_t out_bytes)
{
    static const char *const kinds[] = {"shared with other processes", "registered for RDMA",
                                        "managed", "in the driver's pools, graphs or arrays"};
    text_append(out, out_bytes, "%s cannot move, since it is", SIZE_TEXT(bytes));
    for (unsigned i = 0, count = 0; i < COUNT_OF(kinds); i++)
        if (reasons >> i & 1)
            text_append(out, out_bytes, "%s %s", count++ ? " or" : "", kinds[i]);
}
