#include "attach/members.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "control/attach.h"
#include "control/protocol.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The process that has started us connects at once, unless it is killed or stopped. */
#define FIRST_MEMBER_MS 10000
#define NO_EXIT_CODE (-1)

typedef struct job_member {
    pid_t pid;
    int fd; /* -1 once it is closed, which a program may do and live on */
    bool is_answered;
    bool is_gone;
    int exit_code;
} job_member;

static struct {
    pthread_mutex_t mutex; /* for changes to the array, and for other threads' reading */
    ARRAY(job_member) all;
    int listening_fd;
    char *job;
    int exit_code;
} members = {.mutex = PTHREAD_MUTEX_INITIALIZER};

#define EACH_MEMBER(each)                                                                          \
    for (job_member * (each) = members.all.items;                                                  \
         (each) && (each) < members.all.items + members.all.count; (each)++)

static void signal_on_news(int fd)
{
    fcntl(fd, F_SETOWN, getpid());
    fcntl(fd, F_SETFL, O_NONBLOCK | O_ASYNC);
}

static void accept_all(void)
{
    for (int fd; (fd = control_accept(members.listening_fd)) >= 0;) {
        signal_on_news(fd);
        job_member fresh = {.pid = control_peer_pid(fd), .fd = fd, .exit_code = NO_EXIT_CODE};
        pthread_mutex_lock(&members.mutex);
        if (!ARRAY_PUSH(&members.all, fresh))
            private_close(&fd);
        pthread_mutex_unlock(&members.mutex);
    }
}

pid_t members_open(int listening_fd)
{
    members.listening_fd = listening_fd;
    signal_on_news(listening_fd);
    poll(&(struct pollfd){.fd = listening_fd, .events = POLLIN}, 1, FIRST_MEMBER_MS);
    accept_all();
    return members.all.count ? members.all.items[0].pid : 0;
}

static void answer_all(char kind, const char *text)
{
    struct iovec parts[] = {{&kind, 1}, {(char *)text, strlen(text)}};
    EACH_MEMBER (each) {
        if (!each->is_answered)
            sendmsg(each->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
        each->is_answered = true;
    }
}

void members_welcome(char *job)
{
    members.job = job;
    answer_all(ATTACH_JOB, job);
}

void members_refuse(void)
{
    char cause[ERROR_MESSAGE_BYTES];
    error_save(cause);
    accept_all();
    answer_all(ATTACH_FAILURE, cause);
}

static bool has_ended(job_member *self)
{
    while (self->fd >= 0) {
        unsigned char packet[2];
        ssize_t length = recv(self->fd, packet, sizeof packet, 0);
        if (length < 0 && errno == EAGAIN)
            return false;
        if (length == sizeof packet && *packet == ATTACH_EXIT)
            self->exit_code = packet[1];
        /* A message that it left unread shows as a reset, ahead of its last packet. */
        if (length == 0 || (length < 0 && errno != ECONNRESET))
            private_close(&self->fd);
    }
    process found;
    return !process_read(self->pid, &found) || found.is_ending;
}

static void drop_ended(void)
{
    EACH_MEMBER (each)
        each->is_gone = has_ended(each);
    pthread_mutex_lock(&members.mutex);
    size_t kept = 0;
    EACH_MEMBER (each) {
        if (!each->is_gone)
            members.all.items[kept++] = *each;
        else if (members.exit_code <= 0)
            members.exit_code = each->exit_code;
    }
    members.all.count = kept;
    pthread_mutex_unlock(&members.mutex);
}

bool members_tend(void)
{
    /* In this order, a program that follows another in a script is a job of its own. */
    drop_ended();
    if (members.all.count == 0) {
        close(members.listening_fd);
        return false;
    }
    accept_all();
    answer_all(ATTACH_JOB, members.job);
    EACH_MEMBER (each)
        if (each->fd >= 0 && dup2(each->fd, STDERR_FILENO) >= 0)
            break;
    return true;
}

int members_exit_code(void)
{
    return members.exit_code;
}

pid_list members_list(void)
{
    pid_list pids = {0};
    pthread_mutex_lock(&members.mutex);
    EACH_MEMBER (each)
        (void)ARRAY_PUSH(&pids, each->pid);
    pthread_mutex_unlock(&members.mutex);
    return pids;
}
