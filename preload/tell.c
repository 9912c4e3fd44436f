#include "tell.h"

#include "base/error.h"
#include "base/text.h"

#include <string.h>
#include <unistd.h>

void tell_user(const char *text)
{
    char line[ERROR_MESSAGE_BYTES + 1] = "vramlet: ";
    size_t length = strlen(line);
    text_for_terminal(text, line + length, sizeof line - length - 1);
    text_append(line, sizeof line, "\n");
    ssize_t ignored = write(STDERR_FILENO, line, strlen(line));
    (void)ignored;
}
