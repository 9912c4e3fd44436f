#include "base/thread.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

bool thread_start_detached(const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code != 0) {
        errno = code;
        return false;
    }
    pthread_setname_np(thread, name);
    pthread_detach(thread);
    return true;
}
