/* The environment that the history keeps for `rerun`. Variables with the names of secrets stay off
 * the disk, and come from the shell that asks for the rerun. */
#ifndef VRL_CLI_HISTORY_ENVIRONMENT_H
#define VRL_CLI_HISTORY_ENVIRONMENT_H

#include "history/words.h"

/* Both are false when memory has run out. */
bool environment_save(words *out);
bool environment_restore(words saved);

#endif
