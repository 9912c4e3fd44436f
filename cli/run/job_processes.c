#include "run/job_processes.h"

#include "attach/members.h"
#include "process.h"

#include <stdlib.h>
#include <unistd.h>

/* A member's descendants may be jobs of their own. */
bool job_has_process(pid_t pid)
{
    pid_t own_pid = getpid();
    pid_list members = members_list();
    bool is_member = false;
    for (size_t i = 0; i < members.count; i++)
        is_member |= members.items[i] == pid;
    free(members.items);
    return is_member || process_is_in_job(pid, &(pid_list){.items = &own_pid, .count = 1});
}

/* Not a member's whole process group, which may have the user's shell in it. */
void job_signal(int signal_number)
{
    pid_t own_pid = getpid();
    pid_list members = members_list();
    if (members.count)
        process_signal_trees_within_groups(&members, signal_number);
    else
        process_signal_trees(&(pid_list){.items = &own_pid, .count = 1}, signal_number);
    free(members.items);
}
