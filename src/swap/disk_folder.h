/* Where the swap file goes: choosing its folder, and checking the file system there. */
#ifndef VRL_SWAP_DISK_FOLDER_H
#define VRL_SWAP_DISK_FOLDER_H

#include <vramlet/base.h>

#include <limits.h>

/* Creates an unnamed, owner-only file for O_DIRECT in `swap_dir`, or if that is empty, in the first
 * default folder that is on a local disk. The descriptor is private (base/file.h), or -1 on
 * failure. */
vrl_status disk_folder_create_file(const char *swap_dir, char out_folder[PATH_MAX], int *out_fd);

#endif
