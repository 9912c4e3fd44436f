#include "submit/job_file.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/lines.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Half of what Linux takes for one argument. */
#define MAX_COMMAND_BYTES ((size_t)64 * KIB)
#define MAX_FILE_BYTES (64 * MIB)

typedef struct parser {
    char line[MAX_COMMAND_BYTES + 1];
    char command[MAX_COMMAND_BYTES + 1];
    size_t length;
    uint32_t first_line; /* of the command so far, or 0 */
    uint64_t file_bytes;
} parser;

static size_t count_final_backslashes(const char *text, size_t length)
{
    size_t count = 0;
    while (count < length && text[length - 1 - count] == '\\')
        count++;
    return count;
}

static vrl_status end_command(parser *self, job_file *out)
{
    if (out->count == MAX_FILE_JOBS)
        return FAIL(VRL_E_INVALID, "a file has at most %d jobs", MAX_FILE_JOBS);
    job_line job = {strdup(text_trim(self->command)), self->first_line};
    self->length = self->first_line = 0;
    if (job.command && ARRAY_PUSH(out, job))
        return VRL_OK;
    free(job.command);
    return FAIL_HOST_OOM();
}

/* As in a shell, a final backslash joins the next line. Blanks after it, which nobody sees, do not
 * change that. */
static vrl_status take_line(parser *self, uint32_t number, job_file *out)
{
    self->file_bytes += strlen(self->line) + 1;
    if (self->file_bytes > MAX_FILE_BYTES)
        return FAIL(VRL_E_INVALID, "the file is larger than 64 MiB");
    const char *text = text_trim(self->line);
    if (number == 1 && strncmp(text, "{\\rtf", strlen("{\\rtf")) == 0)
        return FAIL(VRL_E_INVALID, "it is rich text; save it as plain text");
    if (!self->first_line && (!*text || *text == '#'))
        return VRL_OK;
    size_t length = strlen(self->line);
    bool goes_on = count_final_backslashes(self->line, length) % 2;
    length -= goes_on;
    if (self->length + length > MAX_COMMAND_BYTES)
        return FAIL(VRL_E_INVALID, "the command is longer than %zu bytes", MAX_COMMAND_BYTES);
    text_copy(self->command + self->length, length + 1, self->line);
    self->length += length;
    self->first_line = self->first_line ? self->first_line : number;
    return goes_on ? VRL_OK : end_command(self, out);
}

vrl_status job_file_read(FILE *file, job_file *out)
{
    *out = (job_file){0};
    parser *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    line_reader lines = {.file = file, .line = self->line, .max_bytes = MAX_COMMAND_BYTES};
    vrl_status status = VRL_OK;
    while (status == VRL_OK && !lines.is_at_end) {
        status = line_read(&lines);
        if (status == VRL_OK && (*self->line || !lines.is_at_end))
            status = take_line(self, lines.number, out);
    }
    if (status != VRL_OK)
        error_set("line %" PRIu32 ": %s", lines.number, vrl_error_message());
    else if (self->first_line)
        status = FAIL(VRL_E_INVALID,
                      "line %" PRIu32
                      ": the command ends with a backslash, so the file may be cut short",
                      self->first_line);
    else if (out->count == 0)
        status = FAIL(VRL_E_INVALID, "it has no command");
    line_reader_close(&lines);
    free(self);
    return status;
}

void job_file_free(job_file *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->items[i].command);
    free(self->items);
}
