/* Finding out which pieces have changed. fingerprint_kernel.h has the method and its bound. */
#ifndef VRL_SWAP_FINGERPRINT_H
#define VRL_SWAP_FINGERPRINT_H

#include "swap/card_link.h"

/* Sets the fingerprint of each piece of those segments that are resident. It cannot fail: where the
 * kernel does not run, a piece counts as changed. */
void fingerprints_update(card_link *link, window_list *segments);

void fingerprints_drop_context(cu_context context);
void fingerprints_reset_in_child(void);

#endif
