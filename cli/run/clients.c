#include "run/clients.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "ledger/internal.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#define OWN_SOURCES 3

vrl_status clients_listen(client_list *self, const char *folder, vrl_lease_id id)
{
    if (self->nudge_fd < 0 &&
        (self->nudge_fd = private_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0)
        return FAIL_ERRNO("cannot make an eventfd");
    int folder_fd;
    vrl_status status = folder_open(folder, &folder_fd);
    if (status == VRL_OK && (self->listening_fd < 0 || !control_is_listed(folder_fd, id))) {
        private_close(&self->listening_fd);
        if ((self->listening_fd = control_listen(folder_fd, id)) < 0)
            status = FAIL_ERRNO("cannot make the job's socket in %s", folder);
    }
    private_close(&folder_fd);
    return status;
}

void clients_close(client_list *self)
{
    private_close(&self->listening_fd);
    EACH_CLIENT (each, self)
        private_close(&each->fd);
    private_close(&self->nudge_fd);
    free(self->all.items);
}

static void sleep_on(const client_list *self, int other_fd, uint64_t timeout_ns)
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
static bool must_outlast(const client_list *self, const control_client *gone)
{
    if (gone->said.kind != CONTROL_ASK_PARK && gone->said.kind != CONTROL_ASK_WAKE)
        return false;
    EACH_CLIENT (each, self)
        if (each != gone && each->said.kind == gone->said.kind)
            return false;
    return true;
}

static bool owes_answer(const control_client *self)
{
    return client_is_process(self) && !client_has_answered(self);
}

/* A process whose clock cannot be read, as in another PID namespace, counts as running. */
static void note_progress(control_client *self)
{
    pid_t pid = control_peer_pid(self->fd);
    uint64_t cpu_ns = pid ? clock_process_cpu_ns(pid) : 0;
    if (!cpu_ns || cpu_ns != self->cpu_ns)
        self->ran_ns = clock_now_ns();
    self->cpu_ns = cpu_ns;
}

void clients_hear(client_list *self, int other_fd, uint64_t timeout_ns)
{
    sleep_on(self, other_fd, timeout_ns);
    eventfd_t ignored;
    eventfd_read(self->nudge_fd, &ignored);
    for (int fd; (fd = control_accept(self->listening_fd)) >= 0;)
        if (!ARRAY_PUSH(&self->all, (control_client){.fd = fd}))
            private_close(&fd);
    for (size_t i = self->all.count; i-- > 0;) {
        control_client *each = &self->all.items[i];
        control_message message;
        control_received heard = RECEIVED_END;
        while (each->fd >= 0 && (heard = control_receive(each->fd, &message)) == RECEIVED_MESSAGE)
            each->said = message;
        self->worked_ns = max_u64(self->worked_ns, each->said.worked_ns);
        if (owes_answer(each))
            note_progress(each);
        if (heard == RECEIVED_END) {
            private_close(&each->fd);
            if (!must_outlast(self, each))
                *each = self->all.items[--self->all.count];
        }
    }
}

/* One that cannot be sent is not noted, so it is given again. */
void client_order(control_client *self, control_message order)
{
    if (!owes_answer(self))
        self->ran_ns = clock_now_ns();
    order.serial = ++self->serial;
    self->order = control_send(self->fd, order) ? (control_kind)order.kind : CONTROL_NONE;
}

bool client_has_answered(const control_client *self)
{
    return self->said.serial == self->serial;
}

bool clients_owe_answers(const client_list *self)
{
    EACH_CLIENT (each, self)
        if (owes_answer(each))
            return true;
    return false;
}

bool clients_have_stalled(const client_list *self)
{
    EACH_CLIENT (each, self)
        if (owes_answer(each) && clock_now_ns() - each->ran_ns > CLIENT_PATIENCE_NS)
            return true;
    return false;
}

vrl_hindrance clients_order(client_list *self, control_message order, uint64_t timeout_ns)
{
    EACH_CLIENT (each, self)
        if (client_is_process(each))
            client_order(each, order);
    return clients_await(self, timeout_ns);
}

vrl_hindrance clients_await(client_list *self, uint64_t timeout_ns)
{
    uint64_t deadline_ns = add_or_max(clock_now_ns(), timeout_ns);
    while (clients_owe_answers(self)) {
        if (self->must_stop || clock_now_ns() >= deadline_ns || clients_have_stalled(self))
            return FAIL(VRL_HINDRANCE_BUSY, "one of its processes is stopped, or does not answer");
        clients_hear(self, -1, 100 * MILLISECOND);
    }
    EACH_CLIENT (each, self)
        if (client_is_process(each) && each->said.hindrance)
            return FAIL((vrl_hindrance)each->said.hindrance, "%s", each->said.text);
    return VRL_HINDRANCE_NONE;
}

control_message clients_sum(const client_list *self)
{
    control_message sum = {0};
    EACH_CLIENT (each, self) {
        sum.stays |= each->said.stays;
        sum.hindrance = sum.hindrance ? sum.hindrance : each->said.hindrance;
        sum.is_blocked |= each->said.is_blocked;
        sum.waits_for_room |= each->said.waits_for_room;
        sum.has_cache |= each->said.has_cache;
        for (unsigned i = 0; i < MAX_CARDS; i++) {
            const control_card *card = &each->said.cards[i];
            sum.cards[i].movable_bytes += card->movable_bytes;
            sum.cards[i].swapped_bytes += card->swapped_bytes;
            sum.copies[i].ram_mib += each->said.copies[i].ram_mib;
            sum.copies[i].disk_mib += each->said.copies[i].disk_mib;
            sum.cards[i].staying_bytes += card->staying_bytes;
            sum.cards[i].is_charged += card->is_charged;
        }
    }
    return sum;
}

bool clients_are_asking(const client_list *self, control_kind question)
{
    EACH_CLIENT (each, self)
        if (each->said.kind == question)
            return true;
    return false;
}

bool clients_lack_news(const client_list *self, control_kind question)
{
    EACH_CLIENT (each, self)
        if (each->said.kind == question && !each->has_news)
            return true;
    return false;
}

static void tell(const control_client *self, control_kind kind, vrl_hindrance hindrance,
                 const char *text)
{
    control_message message = {.kind = kind, .hindrance = hindrance};
    text_copy(message.text, sizeof message.text, text);
    control_send(self->fd, message);
}

void clients_answer(client_list *self, control_kind question, vrl_hindrance hindrance,
                    const char *text)
{
    EACH_CLIENT (each, self) {
        if (each->said.kind == question) {
            tell(each, CONTROL_ANSWER, hindrance, text);
            each->said = (control_message){0};
        }
    }
}

void clients_tell_news(client_list *self, control_kind question, const char *text)
{
    EACH_CLIENT (each, self) {
        if (each->said.kind == question && !each->has_news) {
            tell(each, CONTROL_NEWS, VRL_HINDRANCE_NONE, text);
            each->has_news = true;
        }
    }
}
