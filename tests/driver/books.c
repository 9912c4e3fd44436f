#include "books.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MAX_OWNERS 4096

/* A process or an export. It lives while the byte at its index is locked. No lock guards the
 * books, so that a process that a test has stopped cannot block the others. */
typedef struct owner {
    atomic_uint pid; /* 0 until it is ready */
    atomic_bool is_dormant;
    _Atomic uint64_t died_ms;
    _Atomic uint64_t bytes[FAKE_MAX_CARDS][2];
    atomic_int contexts[FAKE_MAX_CARDS];
} owner;

typedef struct shared_books {
    atomic_uint count;
    owner owners[MAX_OWNERS];
} shared_books;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static shared_books *books;
static char path[4096];
static int probe_fd = -1;
static int own_fd = -1;
static owner *own;
static int card_count;
static uint64_t totals[FAKE_MAX_CARDS];
static uint64_t late_free_ms;
static uint64_t busy_ms;
static unsigned pid_offset;
static bool is_unified;

static uint64_t number_from(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : 0;
}

static void leave_parent(void)
{
    if (own_fd >= 0)
        close(own_fd);
    own_fd = -1;
    own = NULL;
}

static void open_once(void)
{
    const char *file = getenv("FAKE_GPU_BOOKS");
    if (!file)
        return;
    snprintf(path, sizeof path, "%s", file);
    probe_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (probe_fd < 0 || ftruncate(probe_fd, sizeof *books) != 0)
        return;
    void *mapped = mmap(NULL, sizeof *books, PROT_READ | PROT_WRITE, MAP_SHARED, probe_fd, 0);
    books = mapped == MAP_FAILED ? NULL : mapped;

    const char *sizes = getenv("FAKE_GPU_CARDS");
    for (sizes = sizes ? sizes : "16384"; *sizes && card_count < FAKE_MAX_CARDS;) {
        char *end;
        totals[card_count++] = strtoull(sizes, &end, 10) * MIB;
        sizes = *end ? end + 1 : end;
    }
    late_free_ms = number_from("FAKE_GPU_LATE_FREE_MS");
    busy_ms = number_from("FAKE_GPU_BUSY_MS");
    pid_offset = (unsigned)number_from("FAKE_GPU_PID_OFFSET");
    is_unified = number_from("FAKE_GPU_UNIFIED");
    pthread_atfork(NULL, NULL, leave_parent);
}

bool books_open(void)
{
    pthread_once(&once, open_once);
    return books;
}

bool books_are_unified(void)
{
    return is_unified;
}

int books_card_count(void)
{
    return card_count;
}

uint64_t books_total_bytes(int card)
{
    return totals[card];
}

unsigned char books_uuid_byte(int card)
{
    return (unsigned char)(0xa0 + card);
}

void books_uuid(int card, char out[FAKE_UUID_BYTES])
{
    snprintf(out, FAKE_UUID_BYTES, "GPU-%02x000000-0000-0000-0000-000000000000",
             books_uuid_byte(card));
}

static owner *add_owner(int *out_fd)
{
    unsigned index = books->count++;
    struct flock life = {.l_type = F_WRLCK, .l_start = index, .l_len = 1};
    *out_fd = open(path, O_RDWR | O_CLOEXEC);
    if (index >= MAX_OWNERS || fcntl(*out_fd, F_OFD_SETLK, &life) != 0)
        abort();
    books->owners[index].pid = (unsigned)getpid();
    return &books->owners[index];
}

static owner *self(void)
{
    if (!own)
        own = add_owner(&own_fd);
    return own;
}

static bool is_alive(unsigned index)
{
    struct flock probe = {.l_type = F_WRLCK, .l_start = index, .l_len = 1};
    return books->owners[index].pid && !books->owners[index].died_ms &&
           fcntl(probe_fd, F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
}

static bool was_alive_within(unsigned index, uint64_t ms)
{
    owner *each = &books->owners[index];
    if (!each->pid || each->is_dormant)
        return false;
    if (is_alive(index))
        return true;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t now_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    uint64_t unset = 0;
    atomic_compare_exchange_strong(&each->died_ms, &unset, now_ms);
    return sub_or_zero(now_ms, each->died_ms) < ms;
}

static uint64_t used_bytes(int card)
{
    uint64_t used = FAKE_DRIVER_BYTES;
    for (unsigned i = 0; i < books->count; i++)
        if (was_alive_within(i, late_free_ms))
            used += books->owners[i].bytes[card][LISTED] + books->owners[i].bytes[card][UNLISTED];
    return used;
}

uint64_t books_free_bytes(int card)
{
    return sub_or_zero(totals[card], used_bytes(card));
}

bool books_take(int card, fake_listing listing, uint64_t bytes)
{
    if (bytes > books_free_bytes(card))
        return false;
    self()->bytes[card][listing] += bytes;
    if (used_bytes(card) <= totals[card])
        return true;
    books_give(card, listing, bytes);
    return false;
}

void books_give(int card, fake_listing listing, uint64_t bytes)
{
    self()->bytes[card][listing] -= bytes;
}

void books_count_contexts(int card, int change)
{
    self()->contexts[card] += change;
    if (change > 0 && busy_ms)
        usleep((useconds_t)busy_ms * 1000);
}

int books_export(int card, uint64_t bytes, unsigned *out_ticket)
{
    int fd;
    owner *export = add_owner(&fd);
    export->is_dormant = true;
    export->bytes[card][UNLISTED] = bytes;
    *out_ticket = (unsigned)(export - books->owners);
    return fd;
}

void books_hand_to_export(unsigned ticket)
{
    books->owners[ticket].is_dormant = false;
}

unsigned books_processes(int card, ml_process *out, unsigned capacity)
{
    unsigned count = 0;
    for (unsigned i = 0; i < books->count; i++) {
        const owner *each = &books->owners[i];
        if (each->contexts[card] > 0 && was_alive_within(i, busy_ms) && count++ < capacity)
            out[count - 1] = (ml_process){.pid = each->pid + pid_offset,
                                          .used_bytes = is_unified ? ML_UNKNOWN_BYTES
                                                                   : each->bytes[card][LISTED]};
    }
    return count;
}
