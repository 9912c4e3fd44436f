/* vramlet rerun. */
#include "cli.h"
#include "history/environment.h"
#include "history/jobs.h"
#include "submit/submit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: vramlet rerun ID|NAME\n"
    "Submits one of your jobs again, with its options, folder and environment, and prints the new\n"
    "id. It follows no other job. Variables that are named like secrets come from this shell.\n";

enum {
    TASK,
    FOLDER,
    OPTIONS,
    COMMAND,
    VARIABLES
};

static bool add_all(words *to, words more)
{
    return argz_append(&to->bytes, &to->length, more.bytes, more.length) == 0;
}

static vrl_status enter_job(sqlite3_stmt *row, words *arguments)
{
    if (chdir(column_text(row, FOLDER)) != 0)
        return FAIL_ERRNO("cannot enter the job's folder %.600s", column_text(row, FOLDER));
    bool is_whole = words_add(arguments, "submit") && words_add(arguments, "--name") &&
                    words_add(arguments, column_text(row, TASK)) &&
                    add_all(arguments, column_words(row, OPTIONS)) && words_add(arguments, "--") &&
                    add_all(arguments, column_words(row, COMMAND)) &&
                    environment_restore(column_words(row, VARIABLES));
    return is_whole ? VRL_OK : FAIL_HOST_OOM();
}

/* Takes on the job's folder and environment, and gives the arguments for `submit`. */
static vrl_status recall(const state_folder *folder, const char *name, words *arguments)
{
    database db = database_open(folder);
    vrl_lease_id id = history_find(&db, name);
    sqlite3_stmt *row = database_query(&db,
                                       "SELECT task, folder, options, command, variables FROM jobs"
                                       " LEFT JOIN environments ON hash = environment WHERE id = ?",
                                       SQL_VALUES(SQL_NUMBER(id)));
    while (database_next(&db, row))
        db.status = enter_job(row, arguments);
    return database_close(&db);
}

static int rerun(const char *name)
{
    state_folder folder;
    words arguments = {0};
    vrl_status status = state_folder_find(&folder);
    if (status == VRL_OK)
        status = recall(&folder, name, &arguments);
    size_t count = argz_count(arguments.bytes, arguments.length);
    char **argv = calloc(count + 1, sizeof *argv);
    if (status == VRL_OK && !argv)
        status = FAIL_HOST_OOM();
    int code = status == VRL_OK ? EXIT_SUCCESS : say_error(EXIT_FAILURE);
    if (status == VRL_OK) {
        argz_extract(arguments.bytes, arguments.length, argv);
        optind = 1;
        code = submit_jobs(&folder, (int)count, argv);
    }
    free(argv);
    free(arguments.bytes);
    return code;
}

int command_rerun(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option = next_option(argc, argv, options);
    if (option != -1)
        return option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
    if (optind + 1 != argc) {
        say("rerun takes one job's id or name; vramlet history shows them");
        return EXIT_USAGE;
    }
    return submit_leave_job(argc, argv) ? rerun(argv[optind]) : EXIT_FAILURE;
}
