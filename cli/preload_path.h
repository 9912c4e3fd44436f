/* Finding the preloads that were installed with this command. */
#ifndef VRL_CLI_PRELOAD_PATH_H
#define VRL_CLI_PRELOAD_PATH_H

#include <vramlet/base.h>

#include <limits.h>

vrl_status preload_find(const char *name, char out[PATH_MAX]);

#endif
