#include "history/prune.h"

#include "history/jobs.h"
#include "history/log.h"

#define JOBS_BETWEEN_PRUNINGS 100
#define LONG_LOG_BYTES MIB

/* By their ends, so that a job which ran for weeks does not go the moment that it ends. */
#define LATEST_FIRST " ORDER BY " SQL_LAST_SEEN " DESC, number DESC"
#define OLD_JOBS                                                                                   \
    "id IN (SELECT id FROM jobs WHERE NOT " SQL_IS_UNFINISHED LATEST_FIRST " LIMIT -1 OFFSET ?)"   \
    " AND id NOT IN (SELECT after FROM dependencies JOIN jobs USING (id) WHERE " SQL_IS_UNFINISHED \
    ")"
#define OLD_LOGS                                                                                   \
    "id IN (SELECT id FROM (SELECT id, sum(log_bytes) OVER (" LATEST_FIRST ") AS bytes"            \
    " FROM jobs WHERE log_bytes > 0) WHERE bytes > ?)"

static void remove_logs(database *db, const char *sql, const sql_value *values)
{
    for (sqlite3_stmt *row = database_query(db, sql, values); database_next(db, row);)
        log_remove(db->folder, (vrl_lease_id)sqlite3_column_int64(row, 0));
}

void history_prune_if_due(database *db, vrl_lease_id id, uint64_t log_bytes)
{
    int64_t number =
        database_run(db, "SELECT number FROM jobs WHERE id = ?", SQL_VALUES(SQL_NUMBER(id)));
    if (number % JOBS_BETWEEN_PRUNINGS != 0 && log_bytes < LONG_LOG_BYTES)
        return;
    history_settle(db);
    const sql_value *most_jobs = SQL_VALUES(SQL_NUMBER(HISTORY_MOST_JOBS));
    remove_logs(db, "SELECT id FROM jobs WHERE queue AND " OLD_JOBS, most_jobs);
    database_run(db, "DELETE FROM jobs WHERE " OLD_JOBS, most_jobs);
    database_run(db, "DELETE FROM dependencies WHERE id NOT IN (SELECT id FROM jobs)", NULL);
    database_run(db, "DELETE FROM environments WHERE hash NOT IN (SELECT environment FROM jobs)",
                 NULL);
    remove_logs(db, "SELECT id FROM jobs WHERE " OLD_LOGS,
                SQL_VALUES(SQL_NUMBER(HISTORY_MOST_LOG_BYTES)));
    database_run(db, "UPDATE jobs SET log_bytes = ? WHERE " OLD_LOGS,
                 SQL_VALUES(SQL_NUMBER(LOG_WAS_PRUNED), SQL_NUMBER(HISTORY_MOST_LOG_BYTES)));
}
