/* What `run` says when its job has ended. */
#include "run/state.h"

#include "cli.h"

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"
#include "device/host/cgroup.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>

void say_peak(const run *self, const job_outcome *outcome, uint64_t budget_bytes)
{
    char text[ERROR_MESSAGE_BYTES] = "";
    if (self->launch.is_capped)
        text_append(text, sizeof text, "%s", SIZE_TEXT(outcome->peak_bytes));
    else
        text_append(text, sizeof text, "%s (the RAM of its largest process)",
                    SIZE_TEXT(outcome->peak_resident_bytes));
    if (!self->has_no_size)
        text_append(text, sizeof text, ", of a budget of %s", SIZE_TEXT(budget_bytes));
    if (self->takes_turns || outcome->paused_ns)
        text_append(text, sizeof text, ", and it was paused for %.1f s",
                    (double)outcome->paused_ns / (double)SECOND);
    say("peak use was %s", text);
}

static bool was_ended(const job_outcome *outcome)
{
    return outcome->was_cancelled || outcome->has_overrun || outcome->verdict;
}

/* The kernel's log names the victim, but few users may read that. So this goes by its count. */
void say_host_kills(const job_outcome *outcome, oom_kills before,
                    char out_reason[ERROR_MESSAGE_BYTES])
{
    int status = outcome->wait_status;
    if (status == 0 || was_ended(outcome))
        return;
    oom_kills now = system_count_oom_kills();
    uint64_t count = sub_or_zero(now.count, before.count);
    uint64_t usable_bytes;
    if (!count || system_usable_bytes(&usable_bytes) != VRL_OK)
        return;
    const char *bound = usable_bytes == cgroup_read_memory().limit_bytes ? "its cgroup's limit is"
                                                                         : "the machine has";
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
        snprintf(
            out_reason, ERROR_MESSAGE_BYTES,
            "the kernel killed the job for lack of host RAM, not VRAM: it had reached %s, and %s "
            "%s",
            SIZE_TEXT(outcome->peak_resident_bytes), bound, SIZE_TEXT(usable_bytes));
    else
        snprintf(out_reason, ERROR_MESSAGE_BYTES,
                 "while the job ran, the kernel killed %" PRIu64
                 " process%s %s for lack of host RAM; %s %s",
                 count, count == 1 ? "" : "es",
                 now.is_of_cgroup ? "in its cgroup" : "on this machine", bound,
                 SIZE_TEXT(usable_bytes));
    say("%s", out_reason);
}

/* Only for a job that failed by itself, since frameworks recover from most refusals. */
void say_refused_memory(const lease_file *lease, const job_outcome *outcome,
                        char out_reason[ERROR_MESSAGE_BYTES])
{
    int status = outcome->wait_status;
    int signal_number = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
    char text[JOB_NOTE_TEXT_BYTES];
    uint64_t written_ns;
    if (status == 0 || was_ended(outcome) || signal_number == SIGINT || signal_number == SIGTERM ||
        signal_number == SIGHUP || !job_note_read_latest(lease->fd, text, &written_ns))
        return;
    uint64_t age_ns = sub_or_zero(clock_now_ns(), written_ns);
    text_copy(out_reason, ERROR_MESSAGE_BYTES, text);
    if (age_ns >= MINUTE)
        text_append(out_reason, ERROR_MESSAGE_BYTES, "; that was %s before it failed",
                    DURATION_TEXT(age_ns));
    say("%s", out_reason);
}
