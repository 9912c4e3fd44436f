/* Lets `top` in a wheel read the machine's terminal descriptions. conda-forge's ncurses looks for
 * 78/xterm under its own prefix, where machines have x/xterm. So the linker sends newterm() here,
 * and ncurses is handed the description itself, in TERMINFO. */
#include "base/text.h"

#include <curses.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_ENTRY_BYTES 32768 /* ncurses's own limit */

SCREEN *__real_newterm(const char *type, FILE *out, FILE *in);
SCREEN *__wrap_newterm(const char *type, FILE *out, FILE *in);

static const char *variable(const char *name)
{
    const char *text = getenv(name);
    return text ? text : "";
}

/* In ncurses's order. NULL if there is none. */
static FILE *open_entry(const char *name)
{
    char folders[4 * PATH_MAX] = "";
    text_append(folders, sizeof folders,
                "%s:%s/.terminfo:%s:/etc/terminfo:/lib/terminfo:/usr/share/terminfo",
                variable("TERMINFO"), variable("HOME"), variable("TERMINFO_DIRS"));
    FILE *entry = NULL;
    char *rest = folders;
    for (const char *folder; !entry && (folder = strtok_r(rest, ":", &rest));) {
        char path[PATH_MAX] = "";
        text_append(path, sizeof path, "%s/%c/%s", folder, *name, name);
        entry = fopen(path, "re");
    }
    return entry;
}

SCREEN *__wrap_newterm(const char *type, FILE *out, FILE *in)
{
    const char *name = type ? type : variable("TERM");
    FILE *entry = *name && !strchr(name, '/') ? open_entry(name) : NULL;
    if (entry) {
        static char text[sizeof "hex:" + 2 * MOST_ENTRY_BYTES];
        char *end = stpcpy(text, "hex:");
        for (int count = 0, byte; count < MOST_ENTRY_BYTES && (byte = getc(entry)) != EOF; count++)
            end += sprintf(end, "%02X", byte);
        fclose(entry);
        setenv("TERMINFO", text, true);
    }
    return __real_newterm(type, out, in);
}
