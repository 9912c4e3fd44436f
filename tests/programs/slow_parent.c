/* A library that lets the child of each fork run well ahead of its parent, as a busy machine may.
 */
#include <pthread.h>
#include <unistd.h>

static void fall_behind(void)
{
    usleep(300000);
}

__attribute__((constructor)) static void install(void)
{
    pthread_atfork(NULL, fall_behind, NULL);
}
