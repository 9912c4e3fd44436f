/* vramlet logs. */
#include "cli.h"
#include "history/job_pipe.h"
#include "history/jobs.h"
#include "history/log.h"
#include "history/prune.h"

#include "base/text.h"
#include "base/units.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK_BYTES (16 * KIB)
#define FOLLOW_POLL_NS (100 * MILLISECOND)

static const char usage[] =
    "Usage: vramlet logs [--follow] ID|NAME\n"
    "Prints what a submitted job has written to its standard output and error. A name is that of\n"
    "your latest such job. On a terminal, control characters are spelt out.\n"
    "\n"
    "  --follow  go on printing until the job has ended\n";

typedef struct log_reader {
    state_folder folder;
    vrl_lease_id id;
    bool is_on_terminal;
    int fd; /* or -1 */
    uint64_t part;
    uint64_t part_bytes; /* read so far */
    char chunk[CHUNK_BYTES + 1];
    size_t held_bytes; /* at its start: a character that the next read may complete */
} log_reader;

/* The length of a UTF-8 character's start, if the text ends in the middle of one. */
static size_t count_unfinished(const char *end, size_t length)
{
    for (size_t back = 1; back <= min_u64(length, 3); back++) {
        unsigned char byte = (unsigned char)*(end - back);
        if (byte < 0x80 || byte >= 0xc0)
            return byte >= 0xc0 && 2U + (byte >= 0xe0) + (byte >= 0xf0) > back ? back : 0;
    }
    return 0;
}

/* Progress bars need the carriage return, and it can only hide the job's own line. */
static void print_as_text(char *text, size_t length)
{
    static char safe[TEXT_ESCAPED_BYTES(CHUNK_BYTES)];
    const char *end = text + length;
    text[length] = '\0';
    for (; text < end; text++) {
        size_t plain = strcspn(text, "\n\r\t");
        char next = text[plain];
        text[plain] = '\0';
        fputs(text_for_terminal(text, safe, sizeof safe), stdout);
        text += plain;
        if (next)
            putchar(next);
        else if (text < end)
            fputs("\\x00", stdout);
    }
}

static void print_chunk(log_reader *self, size_t length, bool is_last)
{
    if (!self->is_on_terminal) {
        fwrite(self->chunk, 1, length, stdout);
        return;
    }
    char held[4] = "";
    self->held_bytes = is_last ? 0 : count_unfinished(self->chunk + length, length);
    memcpy(held, self->chunk + length - self->held_bytes, self->held_bytes);
    print_as_text(self->chunk, length - self->held_bytes);
    memcpy(self->chunk, held, self->held_bytes);
}

static bool open_part(log_reader *self)
{
    uint64_t due = self->part;
    self->fd = log_open_part(&self->folder, self->id, &self->part);
    self->part_bytes = 0;
    if (self->part > due) {
        fflush(stdout);
        say("%s of output is left out here: a log keeps its start and its end",
            SIZE_TEXT(mul_or_max(self->part - due, LOG_PART_BYTES)));
    }
    return self->fd >= 0;
}

static vrl_status print_what_is_there(log_reader *self)
{
    while (!ferror(stdout)) {
        if (self->fd < 0 && !open_part(self))
            return errno == ENOENT ? VRL_OK : FAIL_ERRNO("cannot open the log");
        ssize_t length =
            read(self->fd, self->chunk + self->held_bytes, CHUNK_BYTES - self->held_bytes);
        if (length <= 0)
            return length == 0 ? VRL_OK : FAIL_ERRNO("cannot read the log");
        print_chunk(self, self->held_bytes + (size_t)length, false);
        self->part_bytes += (uint64_t)length;
        if (self->part_bytes == LOG_PART_BYTES) {
            close(self->fd);
            self->fd = -1;
            self->part++;
        }
    }
    return VRL_OK;
}

/* Says why a job has no output, or fails if its output is not kept. */
static vrl_status explain_absence(const log_reader *self, sqlite3_stmt *row, bool follows)
{
    job_state state = (job_state)sqlite3_column_int(row, 0);
    if (!sqlite3_column_int64(row, 1))
        return FAIL(VRL_E_NOT_FOUND, "%" PRIu64 " was started by vramlet run, which keeps no log",
                    self->id);
    if (sqlite3_column_int64(row, 2) == LOG_WAS_PRUNED)
        return FAIL(VRL_E_NOT_FOUND,
                    "the log of %" PRIu64 " was removed: only the latest %s of logs are kept",
                    self->id, SIZE_TEXT(HISTORY_MOST_LOG_BYTES));
    if (state == JOB_WAITING && !follows)
        say("%" PRIu64 " has not started yet", self->id);
    else if (job_state_is_end(state) && !sqlite3_column_int64(row, 3))
        say("%" PRIu64 " never ran: %s", self->id, column_text(row, 4));
    return VRL_OK;
}

static vrl_status find_log(log_reader *self, const char *name, bool follows)
{
    database db = database_open(&self->folder);
    self->id = history_find(&db, name);
    sqlite3_stmt *row = database_query(
        &db, "SELECT state, queue, log_bytes, start_ns, reason FROM jobs WHERE id = ?",
        SQL_VALUES(SQL_NUMBER(self->id)));
    while (database_next(&db, row))
        db.status = explain_absence(self, row, follows);
    return database_close(&db);
}

static int print_log(const char *name, bool follows)
{
    log_reader self = {.is_on_terminal = isatty(STDOUT_FILENO), .fd = -1};
    vrl_status status = state_folder_find(&self.folder);
    if (status == VRL_OK)
        status = find_log(&self, name, follows);
    if (status == VRL_OK)
        status = print_what_is_there(&self);
    while (status == VRL_OK && follows && fflush(stdout) == 0 && !ferror(stdout)) {
        follows = !job_await_end(&self.folder, self.id, FOLLOW_POLL_NS);
        status = print_what_is_there(&self);
    }
    print_chunk(&self, self.held_bytes, true);
    if (self.fd >= 0)
        close(self.fd);
    return status == VRL_OK ? print_and_finish("") : say_error(EXIT_FAILURE);
}

int command_logs(int argc, char **argv)
{
    static const struct option options[] = {
        {"follow", no_argument, NULL, 'f'}, {"help", no_argument, NULL, 'h'}, {0}};
    bool follows = false;
    const char *name = NULL;
    unsigned names = 0;
    for (int option; (option = next_option_or_word(argc, argv, options)) != -1;) {
        if (option == 'h' || option == OPTION_BAD)
            return option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
        follows |= option == 'f';
        names += option == OPTION_WORD;
        name = option == OPTION_WORD ? optarg : name;
    }
    if (names == 1)
        return print_log(name, follows);
    say("logs takes one job's id or name; vramlet history and vramlet status show them");
    return EXIT_USAGE;
}
