#include "swap/disk_folder.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Network and user-space file systems are too many to list, so list those that are not. */
static bool is_local(unsigned type)
{
    static const unsigned types[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, 0x2fc12fc1 /* ZFS */,
                                     0xca451a4e /* bcachefs */};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (type == types[i])
            return true;
    return false;
}

/* An overlay hides the type of what is under it, but passes this call on. tmpfs lacks it. */
static bool has_disk_blocks(int fd)
{
    return ioctl(fd, FS_IOC_FIEMAP, &(struct fiemap){.fm_length = 1}) == 0;
}

static vrl_status check_file(int fd, const char *path, unsigned type, bool is_default)
{
    struct stat file;
    if (is_default && type == OVERLAYFS_SUPER_MAGIC && !has_disk_blocks(fd))
        return FAIL(VRL_E_UNSUPPORTED, "%.200s is on an overlay that may be in RAM", path);
    if (fstat(fd, &file) != 0 || file.st_uid != geteuid() || file.st_mode & 077)
        return FAIL(VRL_E_UNSUPPORTED, "%.200s cannot keep a file from other users", path);
    if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1) != 0 && errno == EOPNOTSUPP)
        return FAIL(VRL_E_UNSUPPORTED, "%.200s cannot free a part of a file", path);
    return VRL_OK;
}

static vrl_status create_at(int folder_fd, const char *path, bool is_default, int *out_fd)
{
    struct statfs system;
    if (folder_fd < 0 || fstatfs(folder_fd, &system) != 0)
        return FAIL_ERRNO("cannot open %.200s", path);
    unsigned type = (unsigned)system.f_type;
    if (type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC)
        return FAIL(VRL_E_UNSUPPORTED, "%.200s is in RAM", path);
    if (is_default && !is_local(type))
        return FAIL(VRL_E_UNSUPPORTED, "%.200s is not on a local disk", path);
    /* With O_EXCL it can never be given a name. */
    *out_fd = private_open(folder_fd, ".", O_TMPFILE | O_EXCL | O_RDWR | O_DIRECT, 0600);
    if (*out_fd < 0 && (errno == EOPNOTSUPP || errno == EINVAL))
        return FAIL(VRL_E_UNSUPPORTED, "%.200s is on a file system without %s", path,
                    errno == EINVAL ? "O_DIRECT" : "O_TMPFILE");
    if (*out_fd < 0)
        return FAIL_ERRNO("cannot create a file in %.200s", path);
    vrl_status status = check_file(*out_fd, path, type, is_default);
    if (status != VRL_OK)
        private_close(out_fd);
    return status;
}

static vrl_status create_in(const char *path, int flags, bool is_default, int *out_fd)
{
    int folder_fd = private_open(AT_FDCWD, path, O_PATH | O_DIRECTORY | flags, 0);
    vrl_status status = create_at(folder_fd, path, is_default, out_fd);
    private_close(&folder_fd);
    return status;
}

vrl_status disk_folder_create_file(const char *swap_dir, char out_folder[PATH_MAX], int *out_fd)
{
    *out_fd = -1;
    text_copy(out_folder, PATH_MAX, swap_dir);
    if (*swap_dir)
        return create_in(swap_dir, 0, false, out_fd);

    /* The second is all that a sandboxed service or a container may be able to write to. Any user
     * can have made it, so it must be no link to a disk of theirs. */
    const struct {
        const char *path;
        int flags;
    } folders[] = {{"/var/tmp", 0}, {"/var/tmp/vramlet", O_NOFOLLOW}, {secure_getenv("HOME"), 0}};
    char causes[ERROR_MESSAGE_BYTES] = "";
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        if (!folders[i].path || folders[i].path[0] != '/')
            continue;
        text_copy(out_folder, PATH_MAX, folders[i].path);
        if (create_in(folders[i].path, folders[i].flags, true, out_fd) == VRL_OK)
            return VRL_OK;
        text_append(causes, sizeof causes, "%s; ", vrl_error_message());
    }
    return FAIL(VRL_E_UNSUPPORTED, "%sset swap_dir to a folder on a disk", causes);
}
