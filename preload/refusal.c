#include "refusal.h"

#include "auto/join.h"
#include "dispatch/libc.h"
#include "tell.h"

#include "base/file.h"
#include "base/text.h"
#include "ledger/internal.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* The process that was refused, or 0. A child inherits the rest, and has nothing to tell. */
static _Atomic pid_t refused_pid;
static uint64_t refused_bytes;
static char message[JOB_NOTE_TEXT_BYTES];
/* The record that has the note, or -1. */
static atomic_int note_fd = -1;
static unsigned note_seat;

/* It takes no lock: the process may be ending in a signal handler. */
static void tell_on_failure(int exit_code, void *unused)
{
    (void)unused;
    pid_t own_pid = getpid();
    if (exit_code != 0 && atomic_compare_exchange_strong(&refused_pid, &own_pid, 0) &&
        (auto_job_has_joined() || !job_note_has_reader(note_fd)))
        tell_user(message);
}

void refusal_note(const member *supervised, uint64_t asked_bytes, const char *text)
{
    static bool has_handler;
    if (!has_handler)
        has_handler = on_exit(tell_on_failure, NULL) == 0;
    text_copy(message, sizeof message, text);
    refused_bytes = asked_bytes;
    int fd = supervised ? supervised->lease.fd : -1;
    note_seat = supervised ? supervised->lease.lock_index : 0;
    note_fd = private_is_open(fd) && job_note_write(fd, note_seat, text) ? fd : -1;
    refused_pid = getpid();
}

void refusal_note_grant(uint64_t bytes)
{
    if (!refused_pid || bytes < refused_bytes)
        return;
    if (refused_pid == getpid() && private_is_open(note_fd))
        job_note_write(note_fd, note_seat, "");
    refused_pid = 0;
}

/* These end a process without its exit handlers. Python's workers use the first. */

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
VRL_API void _exit(int exit_code)
{
    tell_on_failure(exit_code, NULL);
    auto_job_note_exit(exit_code);
    NEXT(_exit)(exit_code);
    __builtin_unreachable();
}

VRL_API void _Exit(int exit_code)
{
    _exit(exit_code);
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

VRL_API void abort(void)
{
    tell_on_failure(EXIT_FAILURE, NULL);
    NEXT(abort)();
    __builtin_unreachable();
}
