#include "ipc/protocol.h"

#include "base/file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

typedef union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(IPC_SEGMENTS_PER_REPLY * sizeof(int))];
} rights;

bool ipc_is_ticket(const cu_ipc_handle *handle)
{
    return memcmp(handle->bytes, IPC_MAGIC, sizeof IPC_MAGIC) == 0;
}

void ipc_descriptors_close(ipc_descriptors *self)
{
    while (self->count)
        private_close(&self->items[--self->count]);
}

/* An abstract name needs no folder, and ends with its process. */
static socklen_t address_of(uint64_t exporter, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(out->sun_path + 1, sizeof out->sun_path - 1, IPC_MAGIC ".%016" PRIx64, exporter);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

static int open_socket(void)
{
    return private_adopt(socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0));
}

static bool is_our_user_or(int fd, uint64_t uid)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return false;
    errno = EACCES;
    return peer.uid == geteuid() || peer.uid == uid;
}

int ipc_listen(uint64_t exporter)
{
    struct sockaddr_un address;
    socklen_t length = address_of(exporter, &address);
    int fd = open_socket();
    if (fd >= 0 && (bind(fd, (struct sockaddr *)&address, length) != 0 || listen(fd, SOMAXCONN)))
        private_close(&fd);
    return fd;
}

int ipc_accept(int listening_fd)
{
    int fd = private_adopt(accept4(listening_fd, NULL, NULL, SOCKET_FLAGS));
    if (fd >= 0 && !is_our_user_or(fd, 0))
        private_close(&fd);
    return fd;
}

/* Once the exporter has ended, any user can take its name. */
int ipc_connect(const ipc_ticket *ticket)
{
    struct sockaddr_un address;
    socklen_t length = address_of(ticket->exporter, &address);
    int fd = open_socket();
    if (fd >= 0 &&
        (connect(fd, (struct sockaddr *)&address, length) != 0 || !is_our_user_or(fd, ticket->uid)))
        private_close(&fd);
    return fd;
}

static bool fail_with(int code)
{
    errno = code == ECONNRESET ? EPIPE : code;
    return false;
}

bool ipc_send(int fd, const void *message, size_t bytes, const ipc_descriptors *fds)
{
    struct msghdr packet = {.msg_iov = &(struct iovec){(void *)message, bytes}, .msg_iovlen = 1};
    size_t fd_bytes = fds ? fds->count * sizeof(int) : 0;
    rights sent = {0};
    if (fd_bytes) {
        sent.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(sent.room + CMSG_LEN(0), fds->items, fd_bytes);
        packet.msg_control = &sent;
        packet.msg_controllen = CMSG_SPACE(fd_bytes);
    }
    return sendmsg(fd, &packet, MSG_NOSIGNAL) >= 0 || fail_with(errno);
}

/* False if one was lost. */
static bool adopt_all(const rights *received, ipc_descriptors *fds)
{
    bool is_whole = true;
    fds->count = (received->header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
    memcpy(fds->items, received->room + CMSG_LEN(0), fds->count * sizeof(int));
    for (size_t i = 0; i < fds->count; i++)
        is_whole &= (fds->items[i] = private_adopt(fds->items[i])) >= 0;
    return is_whole;
}

bool ipc_receive(int fd, void *message, size_t bytes, ipc_descriptors *fds)
{
    rights received = {0};
    struct msghdr packet = {.msg_iov = &(struct iovec){message, bytes},
                            .msg_iovlen = 1,
                            .msg_control = fds ? &received : NULL,
                            .msg_controllen = fds ? sizeof received : 0};
    ssize_t length = recvmsg(fd, &packet, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    if (length <= 0)
        return fail_with(length ? errno : EPIPE);
    bool has_rights = fds && received.header.cmsg_type == SCM_RIGHTS;
    int code = has_rights && !adopt_all(&received, fds) ? ENOMEM
               : packet.msg_flags & MSG_CTRUNC          ? EMFILE
               : (size_t)length != bytes                ? EPROTO
                                                        : 0;
    if (code && fds)
        ipc_descriptors_close(fds);
    return !code || fail_with(code);
}
