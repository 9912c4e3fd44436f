#include "top/actions.h"

#include "json.h"

#include "base/clock.h"

#include <inttypes.h>
#include <unistd.h>

#define SHOW_MESSAGE(self, ...)                                                                    \
    (snprintf((self)->view->message, sizeof(self)->view->message, __VA_ARGS__),                    \
     (self)->view->message_ns = clock_now_ns())

static const struct {
    const char *doing;
    const char *done;
} verb_forms[] = {[VERB_CANCEL] = {"Cancelling", "cancelled"},
                  [VERB_PARK] = {"Parking", "parked"},
                  [VERB_WAKE] = {"Waking", "woken"}};

/* NULL, with a message, if the user may not do that to the chosen row. */
static const row *find_target(actions *self, job_verb verb)
{
    const row *selected = rows_selected(&self->view->rows);
    const char *name = job_verb_name(verb);
    if (!selected)
        SHOW_MESSAGE(self, "There is nothing to %s.", name);
    else if (selected->kind == ROW_OUTSIDER)
        SHOW_MESSAGE(self, "It has no lease, so vramlet cannot %s it.", name);
    else if (selected->kind != ROW_SUBMITTED && geteuid() != 0 &&
             number_of(selected->entry, "uid") != geteuid())
        SHOW_MESSAGE(self, "Only its owner or root may %s it, and it belongs to %s.", name,
                     text_of(selected->entry, "user"));
    else if (self->count == MAX_JOB_ACTIONS)
        SHOW_MESSAGE(self, "%d commands are under way already; wait for one to end.",
                     MAX_JOB_ACTIONS);
    else
        return selected;
    return NULL;
}

static void start_action(actions *self, job_verb verb, vrl_lease_id id)
{
    if (job_action_start(&self->items[self->count], verb, id) == VRL_OK) {
        self->count++;
        SHOW_MESSAGE(self, "%s %" PRIu64 "...", verb_forms[verb].doing, id);
    } else {
        SHOW_MESSAGE(self, "%s", vrl_error_message());
    }
}

void actions_park_or_wake(actions *self, job_verb verb)
{
    const row *target = find_target(self, verb);
    if (!target)
        return;
    if (target->kind != ROW_HOLDER && !is_set(target->entry, "waking"))
        SHOW_MESSAGE(self, "It has not started, so there is nothing to %s.", job_verb_name(verb));
    else if (!is_set(target->entry, "parkable") && !is_set(target->entry, "waking"))
        SHOW_MESSAGE(self, "Only a job with no size, or one run with --parkable, can be parked.");
    else
        start_action(self, verb, target->id);
}

/* The id is fixed now, since the rows may move before the answer comes. */
void actions_ask_to_cancel(actions *self)
{
    const row *target = find_target(self, VERB_CANCEL);
    if (!target)
        return;
    self->view->cancel_id = target->id;
    SHOW_MESSAGE(self, "Press y to cancel %" PRIu64 ": %s", target->id,
                 text_of(target->entry, "task"));
}

void actions_take_answer(actions *self, int key)
{
    vrl_lease_id id = self->view->cancel_id;
    self->view->cancel_id = 0;
    if (key == 'y' || key == 'Y')
        start_action(self, VERB_CANCEL, id);
    else
        SHOW_MESSAGE(self, "Nothing was cancelled.");
}

/* Its messages do not replace a question that is waiting for an answer. */
void actions_hear_from(actions *self, job_action *action)
{
    bool is_asking = self->view->cancel_id;
    if (job_action_read(action)) {
        if (!is_asking)
            SHOW_MESSAGE(self, "%s", job_action_news(action));
        return;
    }
    vrl_status status = job_action_finish(action);
    if (!is_asking && status != VRL_OK)
        SHOW_MESSAGE(self, "Not %s: %s", verb_forms[action->verb].done, vrl_error_message());
    else if (!is_asking && action->verb == VERB_CANCEL)
        SHOW_MESSAGE(self, "Cancelled %" PRIu64 ".", action->id);
    *action = self->items[--self->count];
}
