/* vramlet park and vramlet wake. */
#include "cli.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "control/protocol.h"
#include "ledger/internal.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char park_usage[] =
    "Usage: vramlet park [--timeout TIME] ID|NAME\n"
    "Moves a job's device memory to the host, and returns its VRAM and its lease, all but its\n"
    "contexts. The job must have been started with no size, or --parkable. It stays parked until\n"
    "vramlet wake. Only the owner and root may park it.\n"
    "\n"
    "  --timeout TIME  stop waiting after this long; the job goes on parking\n";

static const char wake_usage[] =
    "Usage: vramlet wake [--timeout TIME] ID|NAME\n"
    "Waits for a parked job's turn, and brings its memory back. Only the owner and root may wake "
    "it.\n"
    "\n"
    "  --timeout TIME  stop waiting after this long; the job keeps its place in the queue\n";

typedef struct park_command {
    const char *verb;
    const char *usage;
    control_kind question;
    const char *name;
    uint64_t timeout_ns;
} park_command;

/* An id is the best match, then a name of the user's own, and parkable jobs before others. */
static unsigned merit_of(const lease_record *holder, const char *name)
{
    char id[24];
    snprintf(id, sizeof id, "%" PRIu64, holder->rank.id);
    if (strcmp(id, name) == 0)
        return 5;
    if (strcmp(holder->task, name) != 0)
        return 0;
    return 1U + (holder->uid == geteuid() ? 2U : 0U) + (lease_swaps(holder) ? 1U : 0U);
}

static vrl_status find_job(const scan *records, const park_command *asked, const lease_record **out)
{
    unsigned best = 0;
    size_t ties = 0;
    for (size_t i = 0; i < records->holders.count; i++) {
        unsigned merit = merit_of(records->holders.items[i], asked->name);
        if (merit > best) {
            best = merit;
            ties = 0;
            *out = records->holders.items[i];
        }
        ties += merit == best;
    }
    if (!best)
        return FAIL(VRL_E_NOT_FOUND,
                    "no running job has the id or name \"%.64s\"; vramlet status shows them",
                    asked->name);
    if (ties > 1)
        return FAIL(VRL_E_INVALID, "%zu jobs are called \"%.64s\"; give an id from vramlet status",
                    ties, asked->name);
    const lease_record *job = *out;
    char owner[USER_NAME_BYTES];
    user_name(job->uid, owner);
    if (geteuid() != 0 && job->uid != geteuid())
        return FAIL(VRL_E_PERMISSION, "%" PRIu64 " belongs to %s; only its owner or root may %s it",
                    job->rank.id, owner, asked->verb);
    if (!lease_swaps(job) && !job->is_damaged)
        return FAIL(VRL_E_UNSUPPORTED,
                    "%" PRIu64
                    " is not parkable; start it with vramlet run --parkable, or with no size",
                    job->rank.id);
    return VRL_OK;
}

static vrl_status await_answer(int fd, const lease_record *job, const park_command *asked)
{
    uint64_t deadline_ns = add_or_max(clock_now_ns(), asked->timeout_ns);
    for (;;) {
        struct timespec timeout =
            clock_timespec(min_u64(sub_or_zero(deadline_ns, clock_now_ns()), MINUTE));
        ppoll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, &timeout, NULL);
        control_message message;
        control_received heard = control_receive(fd, &message);
        if (heard == RECEIVED_END)
            return FAIL(VRL_E_NOT_FOUND, "the vramlet run of %" PRIu64 " has ended", job->rank.id);
        if (heard == RECEIVED_NOTHING && clock_now_ns() >= deadline_ns)
            return FAIL(VRL_E_TIMEOUT, "%" PRIu64 " did not %s in time, but will go on trying",
                        job->rank.id, asked->verb);
        if (heard == RECEIVED_NOTHING)
            continue;
        if (message.kind == CONTROL_NEWS) {
            say("waiting: %s", message.text);
        } else if (message.hindrance) {
            return FAIL(VRL_E_BUSY, "%" PRIu64 " cannot %s: %s", job->rank.id, asked->verb,
                        message.text);
        } else {
            char shown[TEXT_ESCAPED_BYTES(CONTROL_TEXT_BYTES)];
            printf("%" PRIu64 " %s.\n", job->rank.id,
                   text_for_terminal(message.text, shown, sizeof shown));
            return VRL_OK;
        }
    }
}

static vrl_status ask_owner(int folder_fd, const lease_record *job, const park_command *asked)
{
    int fd = control_connect(folder_fd, job->rank.id, (uid_t)job->uid);
    vrl_status status =
        fd >= 0 && control_send(fd, (control_message){.kind = asked->question})
            ? await_answer(fd, job, asked)
            : FAIL_ERRNO("the vramlet run of %" PRIu64
                         " has gone, so it can only wake by itself, at its next call",
                         job->rank.id);
    private_close(&fd);
    return status;
}

static int carry_out(const park_command *asked)
{
    char *folder;
    int folder_fd = -1;
    scan records = {0};
    const lease_record *job = NULL;
    vrl_status status = folder_path(NULL, &folder);
    if (status == VRL_OK)
        status = folder_open(folder, &folder_fd);
    if (status == VRL_OK)
        status = scan_take(folder_fd, SCAN_RECORDS, &records);
    if (status == VRL_OK)
        status = find_job(&records, asked, &job);
    if (status == VRL_OK)
        status = ask_owner(folder_fd, job, asked);
    scan_free(&records);
    private_close(&folder_fd);
    free(folder);
    return status == VRL_OK ? print_and_finish("") : say_error(EXIT_FAILURE);
}

/* Options may come on either side of the name. */
static int run_park_command(int argc, char **argv, park_command asked)
{
    static const struct option options[] = {
        {"timeout", required_argument, NULL, 't'}, {"help", no_argument, NULL, 'h'}, {0}};
    for (int option; (option = next_option_or_word(argc, argv, options)) != -1;) {
        if (option == 'h')
            return print_and_finish(asked.usage);
        if (option == OPTION_BAD ||
            (option == 't' &&
             !read_time_option("--timeout", 0, MAX_DURATION_NS, &asked.timeout_ns)))
            return EXIT_USAGE;
        if (option == OPTION_WORD && asked.name) {
            say("%s takes one job, not also \"%.64s\"", asked.verb, optarg);
            return EXIT_USAGE;
        }
        if (option == OPTION_WORD)
            asked.name = optarg;
    }
    if (asked.name)
        return carry_out(&asked);
    say("%s needs a job's id or name; vramlet status shows them", asked.verb);
    return EXIT_USAGE;
}

int command_park(int argc, char **argv)
{
    return run_park_command(
        argc, argv, (park_command){"park", park_usage, CONTROL_ASK_PARK, NULL, VRL_WAIT_FOREVER});
}

int command_wake(int argc, char **argv)
{
    return run_park_command(
        argc, argv, (park_command){"wake", wake_usage, CONTROL_ASK_WAKE, NULL, VRL_WAIT_FOREVER});
}
