#include "history/listing.h"

#include "history/jobs.h"
#include "json.h"

#include "base/arith.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ID,
    STATE,
    QUEUE,
    PRIORITY,
    SUBMIT,
    START,
    END,
    PAUSED,
    EXIT_CODE,
    SIGNAL,
    PEAK,
    CARDS,
    REASON,
    TASK,
    FOLDER,
    COMMAND,
    AFTER,
    AWAITED
};

#define SELECT_JOBS(condition, order)                                                              \
    "SELECT id, state, queue, priority, submit_ns, start_ns, end_ns, paused_ns, exit_code,"        \
    " signal, peak_bytes, cards, reason, task, folder, command,"                                   \
    " (SELECT group_concat(after) FROM dependencies WHERE id = job.id),"                           \
    " (SELECT after FROM dependencies AS d JOIN jobs ON jobs.id = after"                           \
    "  WHERE d.id = job.id AND " SQL_IS_UNFINISHED ")"                                             \
    " FROM jobs AS job WHERE number IN (SELECT number FROM jobs WHERE " condition                  \
    " ORDER BY " order " DESC, number DESC LIMIT ?) ORDER BY " order ", number"

static bool is_null(sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL;
}

static json_t *json_column(sqlite3_stmt *row, int column, uint64_t unit)
{
    return is_null(row, column) ? json_null()
                                : json_integer(sqlite3_column_int64(row, column) / (int64_t)unit);
}

/* A span with no end goes on until now if it is the job's present one, and is else unknown. */
static json_t *json_span_ms(sqlite3_stmt *row, int from, int to, bool is_present)
{
    if (is_null(row, from) || (is_null(row, to) && !is_present))
        return json_null();
    int64_t end_ns = is_null(row, to) ? clock_unix_ns() : sqlite3_column_int64(row, to);
    return json_bytes(sub_or_zero((uint64_t)end_ns, (uint64_t)sqlite3_column_int64(row, from)) /
                      MILLISECOND);
}

/* Takes over both. */
static json_t *append_or_drop(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *json_words(words list)
{
    json_t *array = json_array();
    EACH_WORD (each, list)
        array = append_or_drop(array, json_text(each));
    return array;
}

static json_t *json_list(const char *text, bool of_numbers)
{
    json_t *array = json_array();
    for (size_t length; (length = strcspn(text, ",")); text += length + (text[length] != '\0')) {
        char item[DEVICE_UUID_BYTES];
        text_copy(item, min_u64(length + 1, sizeof item), text);
        array = append_or_drop(array, of_numbers ? json_integer(strtoll(item, NULL, 10))
                                                 : json_text(item));
    }
    return array;
}

static json_t *json_reason(sqlite3_stmt *row, job_state state)
{
    const char *reason = column_text(row, REASON);
    if (*reason || state != JOB_WAITING || !sqlite3_column_int64(row, QUEUE))
        return json_text(*reason ? reason : NULL);
    return is_null(row, AWAITED)
               ? json_string("behind an earlier job of yours")
               : json_sprintf("until %lld has succeeded", sqlite3_column_int64(row, AWAITED));
}

static json_t *json_job(sqlite3_stmt *row)
{
    static const char *const states[] = {"waiting",   "running", "succeeded", "failed",
                                         "cancelled", "dropped", "cut_off"};
    job_state state = (job_state)min_u64((uint64_t)sqlite3_column_int64(row, STATE), JOB_CUT_OFF);
    /* clang-format off */
    return json_pack("{so so so so sb ss so so so so so so so so so so so so so}",
        "id", json_column(row, ID, 1),
        "task", json_text(column_text(row, TASK)),
        "command", json_words(column_words(row, COMMAND)),
        "folder", json_text(column_text(row, FOLDER)),
        "submitted", sqlite3_column_int64(row, QUEUE) != 0,
        "state", states[state],
        "reason", json_reason(row, state),
        "exit_code", json_column(row, EXIT_CODE, 1),
        "signal", json_column(row, SIGNAL, 1),
        "peak_bytes", json_column(row, PEAK, 1),
        "cards", json_list(column_text(row, CARDS), false),
        "priority", json_column(row, PRIORITY, 1),
        "after", json_list(column_text(row, AFTER), true),
        "submit_time", json_column(row, SUBMIT, SECOND),
        "start_time", json_column(row, START, SECOND),
        "end_time", json_column(row, END, SECOND),
        "waiting_ms", json_span_ms(row, SUBMIT, is_null(row, START) ? END : START, state == JOB_WAITING),
        "running_ms", json_span_ms(row, START, END, state == JOB_RUNNING),
        "paused_ms", json_column(row, PAUSED, MILLISECOND));
    /* clang-format on */
}

static vrl_status add_jobs(history_filter which, size_t last, uint64_t wait_ns, json_t *array)
{
    state_folder folder;
    vrl_status status = state_folder_find(&folder);
    if (status != VRL_OK)
        return status;
    database db = database_open_within(&folder, wait_ns);
    history_settle(&db);
    const char *sql = which == HISTORY_UNFINISHED
                          ? SELECT_JOBS(SQL_IS_UNFINISHED, "submit_ns")
                          : SELECT_JOBS("NOT " SQL_IS_UNFINISHED, SQL_LAST_SEEN);
    sqlite3_stmt *row = database_query(&db, sql, SQL_VALUES(SQL_NUMBER(last ? last : INT64_MAX)));
    while (database_next(&db, row))
        db.status = json_append(array, json_job(row));
    status = database_close(&db);
    return status == VRL_E_NOT_FOUND ? VRL_OK : status;
}

vrl_status history_list(history_filter which, size_t last, uint64_t wait_ns, json_t **out)
{
    *out = json_array();
    vrl_status status = *out ? add_jobs(which, last, wait_ns, *out) : FAIL_HOST_OOM();
    if (status != VRL_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}

const char *history_command_line(const json_t *job, char *out, size_t out_bytes)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_";
    const json_t *command = json_object_get(job, "command");
    *out = '\0';
    for (size_t i = 0; i < json_array_size(command); i++) {
        const char *word = json_string_value(json_array_get(command, i));
        const char *quote = *word && !word[strspn(word, plain)] ? "" : "'";
        text_append(out, out_bytes, "%s%s", i ? " " : "", quote);
        for (const char *inner; (inner = strchr(word, '\'')); word = inner + 1)
            text_append(out, out_bytes, "%.*s'\\''", (int)(inner - word), word);
        text_append(out, out_bytes, "%s%s", word, quote);
    }
    return out;
}
