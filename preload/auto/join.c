#include "join.h"

#include "account.h"
#include "connection.h"
#include "hooks/hooks.h"
#include "parking.h"
#include "tell.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "device/cuda/cards.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static atomic_bool is_pending;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static char *_Atomic job_text;
static atomic_int connection_fd = -1;
/* After vfork a child has the same memory. */
static _Atomic pid_t joined_pid;

/* A child joins for itself, since it may outlive its parent or leave the group. */
static void start_afresh_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    is_pending = is_pending || job_text;
    connection_fd = -1;
    joined_pid = 0;
}

static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, start_afresh_in_child);
}

void auto_job_expect(void)
{
    is_pending = true;
}

bool auto_job_is_pending(void)
{
    return is_pending;
}

bool auto_job_has_joined(void)
{
    return job_text;
}

void auto_job_note_exit(int exit_code)
{
    const char packet[] = {ATTACH_EXIT, (char)exit_code};
    if (joined_pid && joined_pid == getpid() && private_is_open(connection_fd))
        send(connection_fd, packet, sizeof packet, MSG_NOSIGNAL);
}

static void note_exit(int exit_code, void *unused)
{
    (void)unused;
    auto_job_note_exit(exit_code);
}

static vrl_status join(const char *uuid)
{
    if (!parking_has_gate())
        return FAIL(VRL_E_INVALID, "VRAMLET_VRAM=auto needs " GATED_PRELOAD_NAME
                                   " in LD_PRELOAD, as `vramlet env` sets it");
    char *text = malloc(ATTACH_PACKET_BYTES);
    int fd = -1;
    vrl_status status = text ? connection_open(uuid, &fd, text) : FAIL_HOST_OOM();
    if (status == VRL_OK)
        status = accounts_join(text);
    if (status != VRL_OK) {
        private_close(&fd);
        free(text);
        return status;
    }
    char *parents = atomic_exchange(&job_text, text);
    if (!parents)
        (void)on_exit(note_exit, NULL);
    free(parents);
    connection_fd = fd;
    joined_pid = getpid();
    return VRL_OK;
}

static void join_once(const char *uuid)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_fork_handler);
    int cancelling;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    pthread_mutex_lock(&mutex);
    if (is_pending && join(uuid) != VRL_OK) {
        char text[ERROR_MESSAGE_BYTES] = "";
        text_append(text, sizeof text, "this program runs without sharing the card: %s",
                    vrl_error_message());
        tell_user(text);
    }
    is_pending = false;
    pthread_mutex_unlock(&mutex);
    pthread_setcancelstate(cancelling, &cancelling);
}

void auto_job_join(cu_device ordinal)
{
    char uuid[DEVICE_UUID_BYTES];
    if (is_pending && card_uuid(bare_cuda(), ordinal, uuid) == VRL_OK)
        join_once(uuid);
}

void auto_job_join_for_context(void)
{
    cu_device ordinal;
    if (is_pending && BARE(cuCtxGetDevice, &ordinal) == CU_OK)
        auto_job_join(ordinal);
}

const char *vramlet_auto_job(const char *uuid)
{
    (void)accounts_are_kept(); /* another library's constructor may come before ours */
    if (uuid && is_pending) {
        bare_cuda(); /* it may take the loader's lock, which comes before ours */
        join_once(uuid);
    }
    return job_text;
}

void vramlet_auto_job_decline(void)
{
    is_pending = false;
}

static bool can_write_at_once(int fd)
{
    struct pollfd target = {.fd = fd, .events = POLLOUT};
    return poll(&target, 1, 0) > 0 && target.revents == POLLOUT;
}

int auto_job_pass_on_messages(void)
{
    static char line[ATTACH_PACKET_BYTES];
    int fd = connection_fd;
    if (!private_is_open(fd))
        return -1;
    ssize_t length;
    /* A message is not worth waiting for a full pipe, with the job's turns at stake. */
    while ((length = recv(fd, line, sizeof line, 0)) > 0)
        if (*line == ATTACH_LINE && can_write_at_once(STDERR_FILENO))
            (void)!write(STDERR_FILENO, line, (size_t)length);
    return length < 0 && errno == EAGAIN ? fd : -1;
}
