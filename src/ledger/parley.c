#include "ledger/parley.h"

#include "base/file.h"
#include "ledger/folder.h"
#include "ledger/record.h"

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

static int open_socket(void)
{
    return private_adopt(socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0));
}

static bool is_peer(int fd, uid_t owner)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return false;
    errno = EACCES;
    return peer.uid == owner || peer.uid == 0;
}

int parley_listen(int folder_fd, vrl_lease_id id)
{
    struct sockaddr_un address = address_of(folder_fd, RECORD_SOCKET_NAME(id));
    int fd = open_socket();
    /* The file takes the socket's mode. */
    if (fd >= 0 &&
        (fchmod(fd, 0600) != 0 || bind(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
         listen(fd, SOMAXCONN) != 0))
        private_close(&fd);
    return fd;
}

int parley_accept(int listening_fd)
{
    for (;;) {
        int fd = private_adopt(accept4(listening_fd, NULL, NULL, SOCKET_FLAGS));
        if (fd < 0 || is_peer(fd, geteuid()))
            return fd;
        private_close(&fd);
    }
}

/* Any user can put a link under the name, so the file is opened first, and must be the owner's. */
int parley_connect(int folder_fd, vrl_lease_id id, uid_t owner)
{
    int file_fd = private_open(folder_fd, RECORD_SOCKET_NAME(id), O_PATH | O_NOFOLLOW, 0);
    if (file_fd < 0)
        return -1;
    struct stat about;
    struct sockaddr_un address = address_of(file_fd, "");
    errno = EACCES;
    int fd = fstat(file_fd, &about) == 0 && S_ISSOCK(about.st_mode) && about.st_uid == owner
                 ? open_socket()
                 : -1;
    if (fd >= 0 &&
        (connect(fd, (struct sockaddr *)&address, sizeof address) != 0 || !is_peer(fd, owner)))
        private_close(&fd);
    private_close(&file_fd);
    return fd;
}

bool parley_is_listed(int folder_fd, vrl_lease_id id)
{
    struct stat about;
    return fstatat(folder_fd, RECORD_SOCKET_NAME(id), &about, AT_SYMLINK_NOFOLLOW) == 0;
}

void parley_unlist(const char *folder, vrl_lease_id id)
{
    folder_remove(folder, RECORD_SOCKET_NAME(id));
}

bool parley_send(int fd, parley message)
{
    message.version = VERSION;
    return send(fd, &message, sizeof message, MSG_NOSIGNAL) == (ssize_t)sizeof message;
}

parley_heard parley_receive(int fd, parley *out)
{
    ssize_t length = recv(fd, out, sizeof *out, MSG_TRUNC);
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return HEARD_NOTHING;
    if (length != (ssize_t)sizeof *out || out->version != VERSION)
        return HEARD_END;
    out->text[sizeof out->text - 1] = '\0';
    return HEARD_MESSAGE;
}
