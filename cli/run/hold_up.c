#include "run/hold_up.h"

#include "cli.h"

#include "base/arith.h"
#include "base/text.h"

#define QUIET_NS (3 * SECOND)
/* How long a program may take to come to the card after a signal, as to save its state. */
#define SIGNAL_NS (5 * SECOND)
/* Long enough for the others to notice that it has been put first. */
#define INTERRUPT_PATIENCE_NS SECOND
#define CAUSE_BY_HAND 31

void hold_up_note(hold_up *self, hold_up_state now)
{
    uint64_t now_ns = clock_now_ns();
    uint64_t elapsed_ns = self->state.is_held ? now_ns - self->noted_ns : 0;
    self->paused_ns += elapsed_ns;
    self->switching_ns += self->state.is_ending ? elapsed_ns : 0;
    if (now.is_held && !self->state.is_held)
        self->next_news_ns = now_ns + QUIET_NS;
    self->state = now;
    self->noted_ns = now_ns;
    clock_track_since(&self->stuck_since_ns, now.is_held && !now.is_ending, now_ns);
    clock_track_since(&self->wanting_since_ns, now.is_held && now.wants_memory && !now.is_by_hand,
                      now_ns);
}

static bool is_recent(uint64_t signal_ns)
{
    return signal_ns && clock_now_ns() - signal_ns < SIGNAL_NS;
}

bool hold_up_is_hurried(const hold_up *self)
{
    return is_recent(self->signalled_ns);
}

/* Waiting to begin, for a turn, and for the switch that starts it are all one thing to a user. */
static unsigned cause_of(const decision *answer)
{
    vrl_obstacle obstacle = answer->figures.obstacle;
    bool is_for_turn = answer->chosen || !obstacle || obstacle == VRL_OBSTACLE_LOAD ||
                       obstacle == VRL_OBSTACLE_QUEUE;
    return is_for_turn ? VRL_OBSTACLE_TURN : obstacle;
}

/* False if the ledger cannot be read. */
static bool read_reason(vrl_ledger *ledger, const lease_rank *job, decision *out_answer,
                        char out[EXPLANATION_BYTES])
{
    ledger_reading view = reading_make(ledger);
    bool is_read = reading_take(&view, SCAN_RECORDS) == VRL_OK &&
                   explain_holder(&view, job, out_answer, out) == VRL_OK;
    reading_free(&view);
    return is_read;
}

/* Once in each hold-up at most, and once for each cause: a job that takes turns has many. */
static void tell(hold_up *self, vrl_ledger *ledger, const lease_rank *job)
{
    char reason[EXPLANATION_BYTES];
    decision answer = {0};
    bool is_known = self->state.is_by_hand || read_reason(ledger, job, &answer, reason);
    /* A hopeless allocation is about to fail, and a hopeless wake has a message of its own. */
    self->next_news_ns = is_known && !answer.is_hopeless ? UINT64_MAX : clock_now_ns() + SECOND;
    uint32_t cause = 1U << (self->state.is_by_hand ? CAUSE_BY_HAND : cause_of(&answer));
    if (self->next_news_ns != UINT64_MAX || self->told_causes & cause)
        return;
    self->told_causes |= cause;
    say("the job is paused: %s",
        self->state.is_by_hand    ? "it was parked by hand, until vramlet wake"
        : answer.figures.obstacle ? reason
                                  : "its memory is on its way back from the host");
}

static void say_timeout(vrl_ledger *ledger, const lease_rank *job)
{
    char reason[EXPLANATION_BYTES] = "";
    decision answer;
    (void)read_reason(ledger, job, &answer, reason);
    say("no room came in time, so the job is being ended%s%s", *reason ? ": " : "", reason);
}

void hold_up_review(hold_up *self, vrl_ledger *ledger, const lease_rank *job, bool is_told)
{
    uint64_t now_ns = clock_now_ns();
    uint64_t interrupted_ns = self->interrupted_ns;
    if (!self->state.is_held || self->verdict)
        return;
    if (self->stuck_since_ns && self->wanting_since_ns &&
        now_ns - self->wanting_since_ns >= self->timeout_ns) {
        say_timeout(ledger, job);
        self->verdict = VERDICT_TIMED_OUT;
    } else if (self->stuck_since_ns && is_recent(interrupted_ns) &&
               now_ns >= max_u64(self->stuck_since_ns, interrupted_ns) + INTERRUPT_PATIENCE_NS) {
        say("the job is paused and cannot act on Ctrl-C, so it is being ended");
        self->verdict = VERDICT_INTERRUPTED;
    } else if (now_ns >= self->next_news_ns && !is_told) {
        tell(self, ledger, job);
    }
}
