/* The history's SQLite database. A handle keeps its first failure and does nothing after it, so a
 * caller checks once, at database_close(). No handle may be open across a fork.
 *
 * Ctrl-Z takes effect only once the handle is closed, since a stopped process would keep its locks.
 */
#ifndef VRL_CLI_HISTORY_DATABASE_H
#define VRL_CLI_HISTORY_DATABASE_H

#include "history/state_folder.h"
#include "history/words.h"

#include "base/clock.h"

#include <signal.h>
#include <sqlite3.h>

/* How long to wait for a lock. Hundreds of jobs may end at once, and each writes in its turn. */
#define DATABASE_WAIT_NS MINUTE
/* For a caller that can do without, since the lock's holder may be stopped. */
#define DATABASE_SHORT_WAIT_NS (2 * SECOND)

typedef struct database {
    const state_folder *folder;
    uint64_t wait_ns;
    sqlite3 *connection;
    vrl_status status; /* VRL_E_NOT_FOUND: there is no history */
    bool may_recover;  /* from that failure, as when a full disk gets room */
    bool is_locked;    /* the failure was that another process kept its lock */
    sigset_t callers_mask;
} database;

/* Call database_close() in any case. Only the last makes anything. */
database database_open(const state_folder *folder);
database database_open_within(const state_folder *folder, uint64_t wait_ns);
database database_create(const state_folder *folder, uint64_t wait_ns);

/* From here to the end, others neither write nor see its writes. */
void database_begin(database *self);

/* Commits, unless something has failed. Returns the first failure. */
vrl_status database_close(database *self);

typedef struct sql_value {
    int type; /* 0 ends a list */
    int64_t number;
    const char *bytes;
    size_t length;
} sql_value;

#define SQL_NUMBER(value) SQL_NUMBER_IF(true, value)
#define SQL_NUMBER_IF(is_known, value)                                                             \
    {.type = (is_known) ? SQLITE_INTEGER : SQLITE_NULL, .number = (int64_t)(value)}
#define SQL_TEXT(text) {.type = SQLITE_TEXT, .bytes = (text)}
#define SQL_WORDS(list) {.type = SQLITE_BLOB, .bytes = (list).bytes, .length = (list).length}
#define SQL_VALUES(...) ((const sql_value[]){__VA_ARGS__, {0}})

/* `values` may be NULL. Their bytes must outlast the query. NULL after a failure. */
sqlite3_stmt *database_query(database *self, const char *sql, const sql_value *values);

/* False, with the query freed, when no row is left. To stop earlier, call sqlite3_finalize(). */
bool database_next(database *self, sqlite3_stmt *query);

/* Runs a statement. Returns the first value of its first row, or 0. */
int64_t database_run(database *self, const char *sql, const sql_value *values);

/* Both last until the next row. NULL, and a value that is damaged, read as empty. */
const char *column_text(sqlite3_stmt *row, int column);
words column_words(sqlite3_stmt *row, int column);

#endif
