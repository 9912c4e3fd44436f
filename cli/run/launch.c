#include "run/launch.h"

#include "cli.h"
#include "preload_path.h"

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/cards.h"
#include "ledger/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Above the descriptors that shell scripts pick for themselves. */
#define SEAT_FD_FLOOR 500

vrl_status launch_find_enclosing(launch *self)
{
    vrl_status status = job_chain_load_live(NULL, &self->enclosing);
    if (status == VRL_OK && self->enclosing.count >= MAX_JOB_DEPTH)
        return FAIL(VRL_E_INVALID, "jobs nest at most %d deep", MAX_JOB_DEPTH);
    for (size_t i = 0; status == VRL_OK && i < self->enclosing.count; i++)
        self->is_in_parkable_job |= lease_swaps(self->enclosing.items[i].record);
    return status;
}

vrl_status launch_prepare(launch *self, bool is_capped, bool is_gated)
{
    self->is_capped = is_capped;
    self->is_gated = is_gated;
    if (is_gated && self->is_in_parkable_job)
        return FAIL(VRL_E_INVALID,
                    "a job inside a parkable job parks with that one, so leave out --parkable");
    vrl_status status = preload_find(is_gated ? GATED_PRELOAD_NAME : PRELOAD_NAME, self->preload);
    if (status != VRL_OK)
        *self->preload = '\0';
    /* On the host device it only refuses the cards to a program that unhides them. */
    return is_capped ? status : VRL_OK;
}

void launch_free(launch *self)
{
    job_chain_free(&self->enclosing);
}

static int say_cannot_run(const char *program, int code)
{
    bool is_missing = code == ENOENT || code == ENOTDIR;
    say("%.400s: %s", program,
        is_missing && !strchr(program, '/') ? "command not found" : strerror(code));
    return is_missing ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

static int why_not_executable(const char *path)
{
    struct stat about;
    if (stat(path, &about) != 0 || faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) != 0)
        return errno;
    return S_ISREG(about.st_mode) ? 0 : EACCES;
}

int launch_check_command(const launch *self)
{
    const char *program = self->command[0];
    int code = strchr(program, '/') ? why_not_executable(program) : ENOENT;
    const char *folders = getenv("PATH");
    if (!folders)
        folders = "/bin:/usr/bin";
    for (bool has_more = *program && !strchr(program, '/'); has_more && code != 0;) {
        char path[PATH_MAX];
        int length = (int)strcspn(folders, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, folders, length ? "/" : "", program);
        int found = why_not_executable(path);
        code = found == 0 || found == EACCES ? found : code;
        has_more = folders[length];
        folders += length + has_more;
    }
    return code == 0 ? 0 : say_cannot_run(program, code);
}

#define MASK_BYTES ((size_t)MAX_CARDS * DEVICE_UUID_BYTES)

/* Indexes, since some launchers read nothing else. A wrong one would name another's card, so UUIDs
 * stand in where an index is not certain. */
static void name_cards(const lease_record *own, char out[MASK_BYTES])
{
    unsigned indexes[MAX_CARDS];
    bool has_indexes = true;
    for (unsigned i = 0; i < own->count && has_indexes; i++)
        has_indexes = card_bus_index(own->cards[i].uuid, &indexes[i]);
    for (unsigned i = 0; i < own->count; i++) {
        if (has_indexes)
            text_append(out, MASK_BYTES, "%s%u", i ? "," : "", indexes[i]);
        else
            text_append(out, MASK_BYTES, "%s%s", i ? "," : "", own->cards[i].uuid);
    }
}

static bool set_cards(const launch *self, const lease_record *own)
{
    char mask[MASK_BYTES] = "";
    if (self->is_capped)
        name_cards(own, mask);
    if (setenv("CUDA_VISIBLE_DEVICES", mask, 1) != 0 || setenv(CARDS_VARIABLE, mask, 1) != 0)
        return false;
    if (!self->is_capped)
        return setenv("VRAMLET_DEVICE", own->cards[0].uuid, 1) == 0;
    /* An index in VRAMLET_DEVICE would name another card under the new mask. */
    return setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1) == 0 && unsetenv("VRAMLET_DEVICE") == 0;
}

vrl_status launch_describe_job(const launch *self, const vrl_ledger *ledger,
                               const lease_record *own, char **out)
{
    /* The processes make their requests from this copy, and only while the job is resident. */
    lease_record *granted = lease_copy(own, ALL_CARDS);
    if (!granted)
        return FAIL_HOST_OOM();
    granted->state = LEASE_RESIDENT;
    granted->idle_since_ns = 0;
    vrl_status status = job_chain_extend(&self->enclosing, ledger->folder, granted, out);
    free(granted);
    return status;
}

static vrl_status set_variables(const launch *self, const vrl_ledger *ledger,
                                const lease_record *own)
{
    char id[24];
    snprintf(id, sizeof id, "%" PRIu64, own->rank.id);
    char *chain = NULL;
    vrl_status status = launch_describe_job(self, ledger, own, &chain);
    if (status != VRL_OK)
        return status;
    bool is_set = setenv(JOB_VARIABLE, chain, 1) == 0 && setenv("VRAMLET_LEASE_ID", id, 1) == 0 &&
                  setenv("VRAMLET_DIR", ledger->folder, 1) == 0 && set_cards(self, own);
    is_set &= !self->is_gated || setenv(JAX_VARIABLE, "false", 0) == 0;
    free(chain);
    return is_set ? VRL_OK : FAIL_HOST_OOM();
}

/* The command starts only once the record has its PID. Else others could see ours in its place,
 * and for good if we were killed just then. */
static vrl_status fork_job(const launch *self, lease_file *lease, pid_t *out_pid)
{
    job_environment plan = {.preload = self->preload};
    void *buffer = malloc(job_environment_bytes(&plan, environ));
    int gate[2];
    if (!buffer || pipe2(gate, O_CLOEXEC) != 0) {
        free(buffer);
        return FAIL_ERRNO("cannot start the job");
    }
    void (*on_child)(int) = signal(SIGCHLD, SIG_DFL); /* if ignored, the exit code would be lost */
    *out_pid = fork();
    if (*out_pid == 0) {
        close(gate[1]);
        TEMP_FAILURE_RETRY(read(gate[0], &(char){0}, 1));
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &self->signal_mask, NULL);
        execvpe(self->command[0], self->command, job_environment_build(&plan, environ, buffer));
        _exit(say_cannot_run(self->command[0], errno));
    }
    vrl_status status = *out_pid > 0 ? VRL_OK : FAIL_ERRNO("cannot start the job");
    if (status == VRL_OK) {
        lease->record->pid = (uint64_t)*out_pid;
        (void)lease_file_store(lease); /* the first tick tries again */
    }
    close(gate[0]);
    close(gate[1]);
    free(buffer);
    return status;
}

vrl_status launch_start(const launch *self, const vrl_ledger *ledger, lease_file *lease,
                        pid_t *out_pid)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    vrl_status status = set_variables(self, ledger, lease->record);
    if (status != VRL_OK)
        return status;

    /* The job inherits the owner's lock, so its lease lasts even if we are killed. */
    int seat_fd = fcntl(lease->fd, F_DUPFD, SEAT_FD_FLOOR);
    if (seat_fd < 0)
        seat_fd = fcntl(lease->fd, F_DUPFD, STDERR_FILENO + 1);
    if (seat_fd < 0)
        return FAIL_ERRNO("cannot pass the lease on to the job");
    /* Orphans stay our descendants, so that they are measured and can be cancelled. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    status = fork_job(self, lease, out_pid);
    close(seat_fd);
    return status;
}
