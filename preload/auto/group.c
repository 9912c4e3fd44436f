#include "group.h"

#include "base/arith.h"
#include "base/hash.h"
#include "base/process.h"
#include "ledger/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Of torchrun, accelerate, DeepSpeed and Lightning; of Open MPI; of MPICH; and of srun. */
static const char *const rank_counts[] = {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                          "SLURM_STEP_NUM_TASKS"};

/* By the environment that it was started with, since a launcher may set these in its own. */
static bool is_rank(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char *entry = NULL;
    size_t entry_bytes = 0;
    bool has_peers = false;
    while (!has_peers && getdelim(&entry, &entry_bytes, '\0', file) > 0)
        for (size_t i = 0; i < COUNT_OF(rank_counts); i++)
            has_peers |= environment_has_name(entry, rank_counts[i]) &&
                         strtol(strchr(entry, '=') + 1, NULL, 10) > 1;
    free(entry);
    fclose(file);
    return has_peers;
}

static bool note_if_launcher(const process *each, void *launcher)
{
    *(pid_t *)launcher = each->pid;
    return !is_rank(each->pid);
}

/* torchrun and mpirun give each rank a process group of its own. Ranks wait for each other, so they
 * must not take turns, and belong to their launcher's. */
static pid_t find_process_group(void)
{
    pid_t launcher = 0;
    (void)process_has_ancestor(getpid(), note_if_launcher, &launcher);
    return getpgid(launcher);
}

vrl_status group_find_key(uint64_t *out)
{
    char *folder;
    vrl_status status = folder_path(NULL, &folder);
    if (status != VRL_OK)
        return status;
    const char *name = env_lease_text(GROUP_VARIABLE);
    const uint64_t numbers[] = {geteuid(), own_pid_namespace(),
                                name ? hash_bytes(name, strlen(name), 0)
                                     : (uint64_t)find_process_group()};
    *out = hash_bytes(numbers, sizeof numbers, hash_bytes(folder, strlen(folder), 0));
    free(folder);
    return VRL_OK;
}
