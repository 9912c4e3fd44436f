/* Uses the loader and OpenMP, and no GPU. It must print the same with the preload as without. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static void probe(void *library, const char *name)
{
    dlerror();
    void *found = dlsym(library, name);
    printf("%s %s, %s\n", name, found ? "found" : "missing", dlerror() ? "an error" : "no error");
}

int main(void)
{
    printf("wrappers added %ld\n", getppid() - syscall(SYS_getppid));
    probe(RTLD_DEFAULT, "printf");
    probe(RTLD_NEXT, "printf");
    probe(RTLD_DEFAULT, "cuserid");
    probe(RTLD_DEFAULT, "no_such_symbol");
    probe(RTLD_DEFAULT, "cuMemAlloc_v2");
    probe(dlopen("libm.so.6", RTLD_NOW), "cuMemAlloc_v2");
    probe(dlopen(NULL, RTLD_NOW), "nvmlDeviceGetMemoryInfo");

    long found = 0;
#pragma omp parallel for reduction(+ : found) num_threads(4)
    for (int i = 0; i < 1000; i++)
        found += dlsym(RTLD_DEFAULT, "printf") != NULL;
    printf("threads found %ld\n", found);
    return 0;
}
