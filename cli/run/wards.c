#include "run/wards.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "ledger/folder.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#define OWN_SOURCES 3

vrl_status wards_listen(wards *self, const char *folder, vrl_lease_id id)
{
    if (self->nudge_fd < 0 &&
        (self->nudge_fd = private_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0)
        return FAIL_ERRNO("cannot make an eventfd");
    int folder_fd;
    vrl_status status = folder_open(folder, &folder_fd);
    if (status == VRL_OK && (self->listening_fd < 0 || !parley_is_listed(folder_fd, id))) {
        private_close(&self->listening_fd);
        if ((self->listening_fd = parley_listen(folder_fd, id)) < 0)
            status = FAIL_ERRNO("cannot make the job's socket in %s", folder);
    }
    private_close(&folder_fd);
    return status;
}

void wards_close(wards *self)
{
    private_close(&self->listening_fd);
    EACH_WARD (each, self)
        private_close(&each->fd);
    private_close(&self->nudge_fd);
    free(self->all.items);
}

static void sleep_on(const wards *self, int other_fd, uint64_t timeout_ns)
{
    struct pollfd *sources = calloc(OWN_SOURCES + self->all.count, sizeof *sources);
    const int own[OWN_SOURCES] = {self->listening_fd, self->nudge_fd, other_fd};
    size_t count = sources ? OWN_SOURCES + self->all.count : 0;
    for (size_t i = 0; i < count; i++)
        sources[i] = (struct pollfd){
            .fd = i < OWN_SOURCES ? own[i] : self->all.items[i - OWN_SOURCES].fd, .events = POLLIN};
    struct timespec timeout = clock_timespec(timeout_ns);
    ppoll(sources, count, &timeout, NULL);
    free(sources);
}

/* A command may give up waiting, but its order stands. One order of each kind is enough. */
static bool must_outlast(const wards *self, const ward *gone)
{
    if (gone->said.kind != PARLEY_ASK_PARK && gone->said.kind != PARLEY_ASK_WAKE)
        return false;
    EACH_WARD (each, self)
        if (each != gone && each->said.kind == gone->said.kind)
            return false;
    return true;
}

void wards_hear(wards *self, int other_fd, uint64_t timeout_ns)
{
    sleep_on(self, other_fd, timeout_ns);
    eventfd_t ignored;
    eventfd_read(self->nudge_fd, &ignored);
    for (int fd; (fd = parley_accept(self->listening_fd)) >= 0;)
        if (!ARRAY_PUSH(&self->all, (ward){.fd = fd}))
            private_close(&fd);
    for (size_t i = self->all.count; i-- > 0;) {
        ward *each = &self->all.items[i];
        parley message;
        parley_heard heard = HEARD_END;
        while (each->fd >= 0 && (heard = parley_receive(each->fd, &message)) == HEARD_MESSAGE)
            each->said = message;
        self->worked_ns = max_u64(self->worked_ns, each->said.worked_ns);
        if (heard == HEARD_END) {
            private_close(&each->fd);
            if (!must_outlast(self, each))
                *each = self->all.items[--self->all.count];
        }
    }
}

/* One that cannot be sent is not noted, so it is given again. */
void ward_order(ward *self, parley order)
{
    order.serial = ++self->serial;
    self->order = parley_send(self->fd, order) ? (parley_kind)order.kind : PARLEY_NONE;
}

bool ward_has_answered(const ward *self)
{
    return self->said.serial == self->serial;
}

static bool is_any_silent(const wards *self)
{
    EACH_WARD (each, self)
        if (ward_is_process(each) && !ward_has_answered(each))
            return true;
    return false;
}

vrl_hindrance wards_order(wards *self, parley order, uint64_t timeout_ns)
{
    uint64_t deadline_ns = add_or_max(clock_now_ns(), timeout_ns);
    EACH_WARD (each, self)
        if (ward_is_process(each))
            ward_order(each, order);
    while (is_any_silent(self)) {
        if (self->must_stop || clock_now_ns() >= deadline_ns)
            return FAIL(VRL_HINDRANCE_BUSY, "one of its processes is stopped, or does not answer");
        wards_hear(self, -1, 100 * MILLISECOND);
    }
    EACH_WARD (each, self)
        if (ward_is_process(each) && each->said.hindrance)
            return FAIL((vrl_hindrance)each->said.hindrance, "%s", each->said.text);
    return VRL_HINDRANCE_NONE;
}

parley wards_sum(const wards *self)
{
    parley sum = {0};
    EACH_WARD (each, self) {
        sum.stays |= each->said.stays;
        sum.is_blocked |= each->said.is_blocked;
        for (unsigned i = 0; i < MAX_CARDS; i++) {
            const parley_card *card = &each->said.cards[i];
            sum.cards[i].movable_bytes += card->movable_bytes;
            sum.cards[i].parked_bytes += card->parked_bytes;
            sum.cards[i].staying_bytes += card->staying_bytes;
            sum.cards[i].is_charged += card->is_charged;
        }
    }
    return sum;
}

bool wards_are_asking(const wards *self, parley_kind question)
{
    EACH_WARD (each, self)
        if (each->said.kind == question)
            return true;
    return false;
}

static void tell(const ward *self, parley_kind kind, vrl_hindrance hindrance, const char *text)
{
    parley message = {.kind = kind, .hindrance = hindrance};
    text_copy(message.text, sizeof message.text, text);
    parley_send(self->fd, message);
}

void wards_answer(wards *self, parley_kind question, vrl_hindrance hindrance, const char *text)
{
    EACH_WARD (each, self) {
        if (each->said.kind == question) {
            tell(each, PARLEY_ANSWER, hindrance, text);
            each->said = (parley){0};
        }
    }
}

void wards_tell_news(wards *self, parley_kind question, const char *text)
{
    EACH_WARD (each, self) {
        if (each->said.kind == question && !each->has_news) {
            tell(each, PARLEY_NEWS, VRL_HINDRANCE_NONE, text);
            each->has_news = true;
        }
    }
}
