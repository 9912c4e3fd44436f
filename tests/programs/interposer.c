/* A library that wraps getppid by RTLD_NEXT. Two builds of it must each find the next one. */
#include <dlfcn.h>
#include <unistd.h>

__attribute__((visibility("default"))) pid_t getppid(void)
{
    pid_t (*next)(void) = dlsym(RTLD_NEXT, "getppid");
    return next == getppid ? -1 : next() + INCREMENT;
}
