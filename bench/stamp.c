/* A job that prints the time, waits for one byte of input, and prints the time again. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static void stamp(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%lld%09ld\n", (long long)now.tv_sec, now.tv_nsec);
    fflush(stdout);
}

int main(void)
{
    char byte;
    stamp();
    ssize_t length = read(STDIN_FILENO, &byte, 1);
    stamp();
    return length < 0;
}
