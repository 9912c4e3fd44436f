#include "submit/queue.h"

#include "cli.h"

#include "base/hash.h"

#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* With more to follow, a failure among the rest is seen only when one of these ends. */
#define MOST_WATCHED 64
/* After a failure that may pass. */
#define RETRY_NS (5 * SECOND)

#define EARLIER_JOBS                                                                               \
    "SELECT other.id FROM jobs AS own JOIN jobs AS other USING (queue)"                            \
    " WHERE own.id = ?1 AND other." SQL_IS_UNFINISHED " AND other.priority >= own.priority"        \
    " AND (other.priority > own.priority OR other.number < own.number) AND NOT EXISTS"             \
    " (SELECT 1 FROM dependencies AS d JOIN jobs ON jobs.id = after"                               \
    "  WHERE d.id = other.id AND jobs.state != ?2)"

typedef enum verdict {
    MAY_GO_ON,
    MUST_WAIT,
    MUST_LOOK_AGAIN,
    HAS_ENDED
} verdict;

/* The first is the job's own pipe. */
typedef struct watches {
    struct pollfd items[1 + MOST_WATCHED];
    unsigned count;
    uint64_t deadline_ns;
} watches;

uint64_t queue_key(const run_options *options)
{
    const char *texts[] = {options->vram, options->ceiling, options->selector,
                           getenv("CUDA_VISIBLE_DEVICES"), getenv("VRAMLET_DIR")};
    const uint64_t numbers[] = {options->takes_all, options->cards, options->is_service,
                                *options->vram && options->is_parkable,
                                *options->vram && options->idle_ns};
    uint64_t key = hash_bytes(numbers, sizeof numbers, 0);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        key = hash_bytes(texts[i] ? texts[i] : "", texts[i] ? strlen(texts[i]) + 1 : 0, key);
    return key | 1;
}

/* False if that pipe is closed. */
static bool add_watch(database *db, watches *all, vrl_lease_id id, pipe_kind kind)
{
    int fd = job_pipe_watch(db->folder, id, kind);
    if (fd >= 0)
        all->items[all->count++] = (struct pollfd){.fd = fd};
    else if (!job_pipe_was_closed())
        all->deadline_ns = clock_now_ns() + RETRY_NS;
    else
        return false;
    return true;
}

static verdict check_dependencies(submission *self, database *db, watches *all, job_progress *out)
{
    verdict result = MAY_GO_ON;
    int64_t last_end_ns = 0;
    sqlite3_stmt *row =
        database_query(db,
                       "SELECT after, coalesce(state, ?), end_ns FROM dependencies AS d"
                       " LEFT JOIN jobs ON jobs.id = after WHERE d.id = ?",
                       SQL_VALUES(SQL_NUMBER(JOB_CUT_OFF), SQL_NUMBER(self->id)));
    while (database_next(db, row)) {
        vrl_lease_id id = (vrl_lease_id)sqlite3_column_int64(row, 0);
        job_state state = (job_state)sqlite3_column_int(row, 1);
        if (state == JOB_SUCCEEDED) {
            last_end_ns =
                (int64_t)max_u64((uint64_t)last_end_ns, (uint64_t)sqlite3_column_int64(row, 2));
        } else if (job_state_is_end(state)) {
            job_progress_end(out, JOB_DROPPED, EXIT_RUN_FAILED,
                             "it was to follow %" PRIu64 ", which %s", id, job_state_phrase(state));
            result = HAS_ENDED;
        } else if (result < MUST_LOOK_AGAIN && all->count < COUNT_OF(all->items)) {
            result = add_watch(db, all, id, PIPE_OF_LIFE) ? MUST_WAIT : MUST_LOOK_AGAIN;
        }
    }
    if (result == MUST_LOOK_AGAIN)
        history_settle(db);
    if (result == MAY_GO_ON && last_end_ns) {
        uint64_t age_ns = sub_or_zero((uint64_t)clock_unix_ns(), (uint64_t)last_end_ns);
        self->ready_ns = max_u64(self->ready_ns, sub_or_zero(clock_now_ns(), age_ns));
    }
    return result;
}

/* Each job watches only the nearest one ahead, so that a start wakes one process. */
static verdict check_earlier_jobs(const submission *self, database *db, watches *all)
{
    sqlite3_stmt *row =
        database_query(db, EARLIER_JOBS " ORDER BY other.priority, other.number DESC",
                       SQL_VALUES(SQL_NUMBER(self->id), SQL_NUMBER(JOB_SUCCEEDED)));
    while (database_next(db, row)) {
        vrl_lease_id id = (vrl_lease_id)sqlite3_column_int64(row, 0);
        if (!add_watch(db, all, id, PIPE_OF_QUEUE))
            continue;
        sqlite3_finalize(row);
        /* If its priority fell before the watch was set, each might now wait for the other. */
        return database_run(
                   db, EARLIER_JOBS " AND other.id = ?3",
                   SQL_VALUES(SQL_NUMBER(self->id), SQL_NUMBER(JOB_SUCCEEDED), SQL_NUMBER(id)))
                   ? MUST_WAIT
                   : MUST_LOOK_AGAIN;
    }
    return MAY_GO_ON;
}

static verdict look(submission *self, uint64_t timeout_ns, watches *all, job_progress *out)
{
    database db = database_open(self->folder);
    bool has_row =
        database_run(&db, "SELECT 1 FROM jobs WHERE id = ?", SQL_VALUES(SQL_NUMBER(self->id)));
    verdict result = has_row ? check_dependencies(self, &db, all, out) : HAS_ENDED;
    uint64_t deadline_ns = add_or_max(self->ready_ns, timeout_ns);
    if (result == MAY_GO_ON && clock_now_ns() < deadline_ns) {
        result = check_earlier_jobs(self, &db, all);
        all->deadline_ns = min_u64(all->deadline_ns, deadline_ns);
    }
    if (database_close(&db) == VRL_OK || job_state_is_end(out->state))
        return result;
    all->deadline_ns = clock_now_ns() + RETRY_NS;
    return db.may_recover ? MUST_WAIT : HAS_ENDED;
}

static void sleep_until_news(watches *all)
{
    malloc_trim(0); /* a thousand may sleep at once */
    struct timespec timeout = clock_timespec(sub_or_zero(all->deadline_ns, clock_now_ns()));
    ppoll(all->items, all->count, all->deadline_ns == UINT64_MAX ? NULL : &timeout, NULL);
}

bool queue_wait(submission *self, int ahead_fd, uint64_t timeout_ns, job_progress *out)
{
    for (verdict result = MUST_WAIT;; ahead_fd = -1) {
        watches all = {.items = {{.fd = self->life_fd, .events = POLLIN}, {.fd = ahead_fd}},
                       .count = 1 + (ahead_fd >= 0),
                       .deadline_ns = UINT64_MAX};
        bool has_news = submission_take_orders(self);
        if (self->is_cancelled)
            submission_end_cancelled(out);
        if (self->is_cancelled || ahead_fd < 0)
            result = self->is_cancelled ? HAS_ENDED : look(self, timeout_ns, &all, out);
        if (result == MUST_WAIT && !has_news)
            sleep_until_news(&all);
        for (unsigned i = 1; i < all.count; i++)
            close(all.items[i].fd);
        if (result == MAY_GO_ON || result == HAS_ENDED)
            return result == MAY_GO_ON;
    }
}
