/* The upper part of the screen: each device's figures, its bar, and its recent use. */
#ifndef VRL_CLI_TOP_CARDS_H
#define VRL_CLI_TOP_CARDS_H

#include "top/report_history.h"

/* Such as "#1". A device with no index goes by the start of its UUID, as --gpu allows. */
#define CARD_LABEL_BYTES 12
const char *card_label(const json_t *device, char out[CARD_LABEL_BYTES]);
int cards_label_width(const json_t *devices);

/* From line `y`, in at most `height` lines. Returns the line after its last. */
int cards_draw(const json_t *devices, const report_history *history, uint64_t interval_ns, int y,
               int height);

#endif
