#include "history/database.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "history.sqlite"
#define SCHEMA_VERSION 1
/* A checkpoint waits for the disk twice, so most jobs leave it to a later one. But the next to open
 * the database reads all of the write-ahead log. */
#define CHECKPOINT_BYTES ((off_t)128 * 1024)

/* docs/format.md explains the columns. Small pages keep each job's part of that log short. */
static const char first_settings[] = "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL";
static const char schema[] =
    "CREATE TABLE jobs (number INTEGER PRIMARY KEY, id INTEGER UNIQUE, state INTEGER,"
    " queue INTEGER, priority INTEGER, command_key INTEGER, environment INTEGER,"
    " submit_ns INTEGER, start_ns INTEGER, end_ns INTEGER, paused_ns INTEGER,"
    " exit_code INTEGER, signal INTEGER, wait_code INTEGER, is_waited_for INTEGER,"
    " peak_bytes INTEGER, log_bytes INTEGER, boot TEXT, cards TEXT, reason TEXT, task TEXT,"
    " folder TEXT, options BLOB, command BLOB);"
    "CREATE INDEX unfinished ON jobs (queue, priority DESC, number) WHERE state < 2;"
    "CREATE INDEX peaks ON jobs (command_key) WHERE peak_bytes > 0;"
    "CREATE TABLE dependencies (id INTEGER, after INTEGER, PRIMARY KEY (id, after)) WITHOUT ROWID;"
    "CREATE TABLE environments (hash INTEGER PRIMARY KEY, variables BLOB);"
    "PRAGMA user_version = 1";

static void check(database *self, int code)
{
    if (code == SQLITE_OK || self->status != VRL_OK)
        return;
    bool is_damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
    int cause = code == SQLITE_IOERR || code == SQLITE_CANTOPEN
                    ? sqlite3_system_errno(self->connection)
                    : 0;
    self->is_locked = code == SQLITE_BUSY || code == SQLITE_PROTOCOL;
    self->may_recover = !is_damaged && code != SQLITE_CONSTRAINT;
    self->status =
        FAIL(VRL_E_SYSTEM, "cannot use the history in %.600s/" FILE_NAME ": %s%s",
             self->folder->path, cause ? strerror(cause) : sqlite3_errmsg(self->connection),
             is_damaged ? "; move its folder away to start a new one" : "");
}

static void run_script(database *self, const char *sql)
{
    if (self->status == VRL_OK)
        check(self, sqlite3_exec(self->connection, sql, NULL, NULL, NULL));
}

/* SQLite does not wait for others while it changes the kind of journal. */
static void make_tables(database *self)
{
    uint64_t deadline_ns = clock_now_ns() + self->wait_ns;
    int code;
    while ((code = sqlite3_exec(self->connection, first_settings, NULL, NULL, NULL)) ==
               SQLITE_BUSY &&
           clock_now_ns() < deadline_ns)
        clock_sleep_up_to(20 * MILLISECOND);
    check(self, code);
    database_begin(self);
    if (database_run(self, "PRAGMA user_version", NULL) == 0)
        run_script(self, schema);
    run_script(self, "COMMIT");
}

/* Returns the schema's version, which is 0 while there are no tables. */
static int64_t connect(database *self)
{
    check(self, sqlite3_open_v2(STATE_PATH(self->folder, FILE_NAME), &self->connection,
                                SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL));
    if (self->status == VRL_OK) {
        sqlite3_busy_timeout(self->connection, (int)(self->wait_ns / MILLISECOND));
        sqlite3_db_config(self->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    }
    int64_t version = database_run(self, "PRAGMA user_version", NULL);
    if (version > SCHEMA_VERSION)
        self->status =
            FAIL(VRL_E_UNSUPPORTED,
                 "the history in %.600s has version %" PRId64 ", and needs a later vramlet",
                 self->folder->path, version);
    /* A power cut may then lose the latest rows, but damages nothing. */
    run_script(self, "PRAGMA synchronous = NORMAL");
    return version;
}

static database make_handle(const state_folder *folder, uint64_t wait_ns, vrl_status status)
{
    database self = {.folder = folder, .wait_ns = wait_ns, .status = status};
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    pthread_sigmask(SIG_BLOCK, &stop, &self.callers_mask);
    return self;
}

database database_open(const state_folder *folder)
{
    return database_open_within(folder, DATABASE_WAIT_NS);
}

database database_open_within(const state_folder *folder, uint64_t wait_ns)
{
    database self = make_handle(folder, wait_ns, state_folder_check(folder));
    if (self.status != VRL_OK)
        return self;
    bool is_missing = access(STATE_PATH(folder, FILE_NAME), F_OK) != 0 && errno == ENOENT;
    if ((is_missing || connect(&self) == 0) && self.status == VRL_OK)
        self.status = FAIL(VRL_E_NOT_FOUND, "you have run no job on this machine yet");
    return self;
}

database database_create(const state_folder *folder, uint64_t wait_ns)
{
    database self = make_handle(folder, wait_ns, state_folder_make(folder));
    /* SQLite would let others read it. Its other files take this one's mode. */
    int fd = self.status == VRL_OK ? open(STATE_PATH(folder, FILE_NAME),
                                          O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                                   : -1;
    if (fd >= 0)
        close(fd);
    else if (self.status == VRL_OK && errno != EEXIST)
        self.status = FAIL_ERRNO("cannot make the history in %.600s", folder->path);
    if (self.status == VRL_OK && connect(&self) == 0 && self.status == VRL_OK)
        make_tables(&self);
    return self;
}

void database_begin(database *self)
{
    run_script(self, "BEGIN IMMEDIATE");
}

vrl_status database_close(database *self)
{
    if (self->status == VRL_OK && !sqlite3_get_autocommit(self->connection))
        run_script(self, "COMMIT");
    struct stat log;
    if (self->status == VRL_OK && sqlite3_total_changes(self->connection) > 0 &&
        stat(STATE_PATH(self->folder, FILE_NAME "-wal"), &log) == 0 &&
        log.st_size > CHECKPOINT_BYTES) {
        sqlite3_busy_timeout(self->connection, 0);
        sqlite3_wal_checkpoint_v2(self->connection, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    }
    sqlite3_close_v2(self->connection);
    self->connection = NULL;
    pthread_sigmask(SIG_SETMASK, &self->callers_mask, NULL);
    return self->status;
}

static int bind(sqlite3_stmt *query, int index, const sql_value *value)
{
    switch (value->type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(query, index, value->number);
    case SQLITE_TEXT:
        return sqlite3_bind_text(query, index, value->bytes, -1, SQLITE_STATIC);
    case SQLITE_BLOB:
        return sqlite3_bind_blob64(query, index, value->bytes, value->length, SQLITE_STATIC);
    default:
        return SQLITE_OK;
    }
}

sqlite3_stmt *database_query(database *self, const char *sql, const sql_value *values)
{
    sqlite3_stmt *query = NULL;
    if (self->status == VRL_OK)
        check(self, sqlite3_prepare_v2(self->connection, sql, -1, &query, NULL));
    for (int i = 0; query && values && values[i].type; i++)
        check(self, bind(query, i + 1, &values[i]));
    return query;
}

bool database_next(database *self, sqlite3_stmt *query)
{
    int code = self->status == VRL_OK ? sqlite3_step(query) : SQLITE_DONE;
    if (code == SQLITE_ROW)
        return true;
    check(self, code == SQLITE_DONE ? SQLITE_OK : code);
    sqlite3_finalize(query);
    return false;
}

int64_t database_run(database *self, const char *sql, const sql_value *values)
{
    sqlite3_stmt *query = database_query(self, sql, values);
    if (!database_next(self, query))
        return 0;
    int64_t value = sqlite3_column_int64(query, 0);
    sqlite3_finalize(query);
    return value;
}

const char *column_text(sqlite3_stmt *row, int column)
{
    const unsigned char *text = sqlite3_column_text(row, column);
    return text ? (const char *)text : "";
}

words column_words(sqlite3_stmt *row, int column)
{
    words list = {(char *)sqlite3_column_blob(row, column),
                  (size_t)sqlite3_column_bytes(row, column)};
    return list.length && list.bytes[list.length - 1] == '\0' ? list : (words){0};
}
