#include "control/protocol.h"

#include "base/file.h"
#include "ledger/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define VERSION 1
#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

/* By way of the descriptor, since a socket's path has only 108 bytes. */
static struct sockaddr_un address_of(int fd, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d%s%.60s", fd,
             *name ? "/" : "", name);
    return address;
}

int control_open_socket(void)
{
    return private_adopt(socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0));
}

static bool read_peer(int fd, struct ucred *out)
{
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, out, &(socklen_t){sizeof *out}) == 0;
}

pid_t control_peer_pid(int fd)
{
    struct ucred peer;
    return read_peer(fd, &peer) ? peer.pid : 0;
}

bool control_is_peer(int fd, uid_t owner)
{
    struct ucred peer;
    if (!read_peer(fd, &peer))
        return false;
    errno = EACCES;
    return peer.uid == owner || peer.uid == 0;
}

int control_listen(int folder_fd, vrl_lease_id id)
{
    struct sockaddr_un address = address_of(folder_fd, RECORD_SOCKET_NAME(id));
    int fd = control_open_socket();
    /* The file takes the socket's mode. */
    if (fd >= 0 &&
        (fchmod(fd, 0600) != 0 || bind(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
         listen(fd, SOMAXCONN) != 0))
        private_close(&fd);
    return fd;
}

int control_accept(int listening_fd)
{
    for (;;) {
        int fd = private_adopt(accept4(listening_fd, NULL, NULL, SOCKET_FLAGS));
        if (fd < 0 || control_is_peer(fd, geteuid()))
            return fd;
        private_close(&fd);
    }
}

/* Any user can put a link under the name, so the file is opened first, and must be the owner's. */
int control_connect(int folder_fd, vrl_lease_id id, uid_t owner)
{
    int file_fd = private_open(folder_fd, RECORD_SOCKET_NAME(id), O_PATH | O_NOFOLLOW, 0);
    if (file_fd < 0)
        return -1;
    struct stat about;
    struct sockaddr_un address = address_of(file_fd, "");
    errno = EACCES;
    int fd = fstat(file_fd, &about) == 0 && S_ISSOCK(about.st_mode) && about.st_uid == owner
                 ? control_open_socket()
                 : -1;
    if (fd >= 0 && (connect(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
                    !control_is_peer(fd, owner)))
        private_close(&fd);
    private_close(&file_fd);
    return fd;
}

bool control_is_listed(int folder_fd, vrl_lease_id id)
{
    struct stat about;
    return fstatat(folder_fd, RECORD_SOCKET_NAME(id), &about, AT_SYMLINK_NOFOLLOW) == 0;
}

void control_unlist(const char *folder, vrl_lease_id id)
{
    folder_remove(folder, RECORD_SOCKET_NAME(id));
}

bool control_send(int fd, control_message message)
{
    message.version = VERSION;
    return send(fd, &message, sizeof message, MSG_NOSIGNAL) == (ssize_t)sizeof message;
}

control_received control_receive(int fd, control_message *out)
{
    ssize_t length = recv(fd, out, sizeof *out, MSG_TRUNC);
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return RECEIVED_NOTHING;
    if (length != (ssize_t)sizeof *out || out->version != VERSION)
        return RECEIVED_END;
    out->text[sizeof out->text - 1] = '\0';
    return RECEIVED_MESSAGE;
}
