/* What the table, `top` and the page point out about an entry, in the same words. */
#ifndef VRL_CLI_REPORT_NOTES_H
#define VRL_CLI_REPORT_NOTES_H

#include "ledger/internal.h"

#include <jansson.h>

/* For an entry of `device`: an array of phrases that are safe to print. NULL when memory has run
 * out. */
json_t *report_notes(const vrl_reservation *entry, const listing_detail *detail,
                     const json_t *device, const char *awaited_task);

#endif
