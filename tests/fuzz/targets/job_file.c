/* The file of `submit --file`. */
#include "fuzz.h"

#include "submit/job_file.h"

static bool parse(const char *text, size_t bytes, job_file *out)
{
    FILE *file = file_of(text, bytes);
    bool is_read = is_accepted(job_file_read(file, out));
    fclose(file);
    return is_read;
}

void fuzz(const char *input, size_t bytes)
{
    job_file found;
    job_file again = {0};
    size_t wide_bytes;
    char *wide = utf16_of(input, bytes, true, &wide_bytes);
    if (!parse(input, bytes, &found))
        CHECK(strstr(vrl_error_message(), "line ") || strstr(vrl_error_message(), "no command"));
    else if (wide)
        CHECK(parse(wide, wide_bytes, &again) && again.count == found.count);
    for (size_t i = 0; i < found.count; i++) {
        const job_line *job = &found.items[i];
        CHECK(!strpbrk(job->command, "\r\n") && (i == 0 || job->number > job[-1].number));
        CHECK(!again.count || strcmp(job->command, again.items[i].command) == 0);
    }
    free(wide);
    job_file_free(&again);
    job_file_free(&found);
}
