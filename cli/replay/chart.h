/* Live against held bytes, as an SVG picture. */
#ifndef VRL_CLI_REPLAY_CHART_H
#define VRL_CLI_REPLAY_CHART_H

#include "replay/heap_run.h"

/* `title` is users' text. The caller checks the file for errors. */
void chart_write(FILE *file, const char *title, const heap_outcome *outcome, size_t event_count);

#endif
