/* vramlet submit. The keepers are forked first, and one transaction then adds all of their rows. A
 * keeper that finds no row ends, so a submit that fails or is killed leaves no job. */
#include "submit/submit.h"

#include "cli.h"
#include "history/environment.h"
#include "process.h"
#include "run/run.h"
#include "submit/job_file.h"
#include "submit/keeper.h"
#include "submit/queue.h"

#include "base/text.h"
#include "base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

/* Each is a process. */
#define MAX_UNFINISHED_JOBS 10000

typedef struct submitter {
    const state_folder *folder;
    run_options options;
    job_file file;
    size_t count;
    vrl_lease_id *ids;
    ARRAY(vrl_lease_id) after;
    char *directory;
    words environment;
    int64_t submit_unix_ns;
    /* Pipes that only get closed: by each keeper once it is detached, and by us after the commit.
     */
    int detached[2];
    int committed[2];
} submitter;

/* One job's options. */
typedef struct job_form {
    run_options options;
    char *shell_command[4];
} job_form;

bool submit_leave_job(int argc, char **argv)
{
    const char *job = getenv(JOB_VARIABLE);
    if (!job || !*job)
        return true;
    char **again = calloc((size_t)argc + 2, sizeof *again);
    if (again && setenv(JOB_VARIABLE, "", 1) == 0) {
        again[0] = program_invocation_name;
        memcpy(again + 1, argv, (size_t)argc * sizeof *again);
        execv((const char *)getauxval(AT_EXECFN), again); // NOLINT(performance-no-int-to-ptr)
    }
    say("cannot leave the enclosing job: %s", strerror(errno));
    free(again);
    return false;
}

static void fill_form(const submitter *self, size_t index, job_form *out)
{
    static char shell[] = "/bin/sh", option[] = "-c";
    *out = (job_form){.options = self->options};
    run_options *options = &out->options;
    if (!options->file)
        return;
    const job_line *line = &self->file.items[index];
    memcpy(out->shell_command, (char *[]){shell, option, line->command}, 3 * sizeof(char *));
    options->command = out->shell_command;
    if (options->task)
        return;
    /* Others see the name, and the line may hold a secret. */
    snprintf(options->default_task, sizeof options->default_task, "%.200s:%" PRIu32,
             strcmp(options->file, "-") == 0 ? "stdin" : basename(options->file), line->number);
    options->task = options->default_task;
}

static vrl_status read_file(submitter *self)
{
    const char *path = self->options.file;
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    if (!file)
        return FAIL_ERRNO("cannot open %.400s", path);
    vrl_status status = job_file_read(file, &self->file);
    if (status != VRL_OK)
        error_set("%.400s: %s", path, vrl_error_message());
    if (file != stdin)
        fclose(file);
    self->count = self->file.count;
    return status;
}

/* A keeper must hold none of the caller's pipes or locks. Nor may one of its own take the place of
 * a standard stream that was closed. */
static vrl_status tidy_descriptors(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDONLY);
    while (fd >= 0 && fd <= STDERR_FILENO);
    return fd < 0 ? FAIL_ERRNO("cannot list this process's descriptors")
                  : process_close_inherited();
}

/* In a child, since the driver's library would make each keeper ten times as large. An earlier job
 * may be the one to make the command. */
static int check_job(const submitter *self)
{
    job_form form;
    fill_form(self, 0, &form);
    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0)
        _exit(run_check(&form.options, !self->options.after.length));
    int wait_status = 0;
    if (child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &wait_status, 0)) > 0 &&
        WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status) == EXIT_RUN_FAILED ? EXIT_FAILURE
                                                           : WEXITSTATUS(wait_status);
    say("cannot check the job: %s",
        wait_status ? strsignal(WTERMSIG(wait_status)) : strerror(errno));
    return EXIT_FAILURE;
}

static vrl_lease_id unused_id(database *db)
{
    for (;;) {
        vrl_lease_id id = lease_id_from(random_u64());
        if (!database_run(db, "SELECT 1 FROM jobs WHERE id = ?", SQL_VALUES(SQL_NUMBER(id))))
            return id;
    }
}

static bool has_no_room(const submitter *self, database *db)
{
    return (size_t)database_run(db, "SELECT count(*) FROM jobs WHERE " SQL_IS_UNFINISHED, NULL) +
               self->count >
           MAX_UNFINISHED_JOBS;
}

static vrl_status consult_history(submitter *self)
{
    database db = database_create(self->folder, DATABASE_WAIT_NS);
    if (has_no_room(self, &db))
        history_settle(&db);
    if (has_no_room(self, &db))
        db.status = FAIL(VRL_E_INVALID, "at most %d of your jobs can wait or run at once",
                         MAX_UNFINISHED_JOBS);
    EACH_WORD (each, self->options.after) {
        vrl_lease_id id = db.status == VRL_OK ? history_find(&db, each) : 0;
        if (id && !ARRAY_PUSH(&self->after, id))
            db.status = FAIL_HOST_OOM();
    }
    for (size_t i = 0; i < self->count; i++)
        self->ids[i] = unused_id(&db);
    return database_close(&db);
}

_Noreturn static void become_keeper(const submitter *self, size_t index, submission *job)
{
    process_become_keeper();
    /* The jobs of one file go in order, so each can begin to wait without reading the history. */
    int ahead_fd = index ? job_pipe_watch(self->folder, self->ids[index - 1], PIPE_OF_QUEUE) : -1;
    close(self->detached[0]);
    close(self->detached[1]);
    close(self->committed[1]);
    TEMP_FAILURE_RETRY(read(self->committed[0], &(char){0}, 1));
    close(self->committed[0]);
    job_form form;
    fill_form(self, index, &form);
    keeper_run(job, &form.options, ahead_fd);
    _exit(EXIT_SUCCESS);
}

static vrl_status start_keeper(const submitter *self, size_t index)
{
    submission job = {.folder = self->folder,
                      .id = self->ids[index],
                      .queue_fd = -1,
                      .priority = self->options.priority,
                      .ready_ns = clock_now_ns()};
    job.life_fd = job_pipe_create(job.folder, job.id, PIPE_OF_LIFE);
    if (job.life_fd >= 0)
        job.queue_fd = job_pipe_create(job.folder, job.id, PIPE_OF_QUEUE);
    if (job.queue_fd < 0)
        return FAIL_ERRNO("cannot make a FIFO in %.600s/live", job.folder->path);
    pid_t keeper = fork();
    if (keeper == 0)
        become_keeper(self, index, &job);
    if (keeper > 0) {
        close(job.life_fd);
        close(job.queue_fd);
        return VRL_OK;
    }
    vrl_status status = FAIL_ERRNO(
        "cannot start a process for job %zu of %zu, so none is submitted", index + 1, self->count);
    submission_leave_queue(&job);
    job_pipe_close(job.folder, job.id, PIPE_OF_LIFE, &job.life_fd);
    return status;
}

static void add_row(const submitter *self, size_t index, database *db)
{
    job_form form;
    fill_form(self, index, &form);
    job_description job = {.id = self->ids[index],
                           .task = form.options.task,
                           .folder = self->directory,
                           .options = self->options.given,
                           .environment = self->environment,
                           .priority = self->options.priority,
                           .submit_unix_ns = self->submit_unix_ns,
                           .queue = queue_key(&self->options)};
    if (argz_create(form.options.command, &job.command.bytes, &job.command.length) != 0)
        db->status = FAIL_HOST_OOM();
    history_insert(db, &job);
    for (size_t i = 0; i < self->after.count; i++)
        database_run(db, "INSERT OR IGNORE INTO dependencies VALUES (?, ?)",
                     SQL_VALUES(SQL_NUMBER(job.id), SQL_NUMBER(self->after.items[i])));
    free(job.command.bytes);
}

static vrl_status start_all(submitter *self)
{
    if (pipe2(self->detached, O_CLOEXEC) != 0 || pipe2(self->committed, O_CLOEXEC) != 0)
        return FAIL_ERRNO("cannot make a pipe");
    self->submit_unix_ns = clock_unix_ns();
    vrl_status status = VRL_OK;
    for (size_t i = 0; i < self->count && status == VRL_OK; i++)
        status = start_keeper(self, i);
    close(self->detached[1]);
    TEMP_FAILURE_RETRY(read(self->detached[0], &(char){0}, 1));
    if (status == VRL_OK) {
        database db = database_open(self->folder);
        database_begin(&db);
        for (size_t i = 0; i < self->count; i++)
            add_row(self, i, &db);
        status = database_close(&db);
    }
    close(self->committed[1]);
    return status;
}

static vrl_status gather(submitter *self)
{
    vrl_status status = self->options.file ? read_file(self) : VRL_OK;
    if (status != VRL_OK)
        return status;
    self->directory = getcwd(NULL, 0);
    if (!self->directory)
        return FAIL_ERRNO("cannot find the present folder");
    self->ids = calloc(self->count, sizeof *self->ids);
    return self->ids && environment_save(&self->environment) ? tidy_descriptors() : FAIL_HOST_OOM();
}

static int submit(submitter *self)
{
    if (gather(self) != VRL_OK)
        return say_error(EXIT_FAILURE);
    int code = check_job(self);
    if (code != EXIT_SUCCESS)
        return code;
    if (consult_history(self) != VRL_OK || start_all(self) != VRL_OK)
        return say_error(EXIT_FAILURE);
    for (size_t i = 0; i < self->count; i++)
        printf("%" PRIu64 "\n", self->ids[i]);
    return print_and_finish("");
}

int submit_jobs(const state_folder *folder, int argc, char **argv)
{
    submitter self = {.folder = folder, .count = 1};
    int code;
    if (submit_options_read(argc, argv, &self.options, &code))
        code = submit(&self);
    run_options_free(&self.options);
    job_file_free(&self.file);
    free(self.ids);
    free(self.after.items);
    free(self.directory);
    free(self.environment.bytes);
    return code;
}

int command_submit(int argc, char **argv)
{
    state_folder folder;
    if (!submit_leave_job(argc, argv))
        return EXIT_FAILURE;
    return state_folder_find(&folder) == VRL_OK ? submit_jobs(&folder, argc, argv)
                                                : say_error(EXIT_FAILURE);
}
