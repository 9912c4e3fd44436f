#include "hardware.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MAX_OWNERS 4096

/* A process or an export. It is alive while the file's byte at its index is locked. No lock guards
 * the table, so that a process that a test has stopped cannot block the others. */
typedef struct owner {
    atomic_uint pid;        /* 0 until it is ready */
    atomic_uint counted_in; /* for an export: its process's index plus one, while that has it */
    atomic_int contents;    /* for an export */
    _Atomic uint64_t died_ms;
    _Atomic uint64_t bytes[FAKE_MAX_CARDS][2];
    atomic_int contexts[FAKE_MAX_CARDS];
    atomic_bool has_graphics[FAKE_MAX_CARDS];
} owner;

typedef struct owner_table {
    atomic_uint count;
    owner owners[MAX_OWNERS];
} owner_table;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static owner_table *table;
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
    if (probe_fd < 0 || ftruncate(probe_fd, sizeof *table) != 0)
        return;
    void *mapped = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, probe_fd, 0);
    table = mapped == MAP_FAILED ? NULL : mapped;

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

bool hardware_open(void)
{
    pthread_once(&once, open_once);
    return table;
}

bool hardware_is_unified(void)
{
    return is_unified;
}

bool hardware_has_fault(int symbol)
{
    const char *file = getenv("FAKE_GPU_FAULTS");
    char faults[32] = "";
    int fd = file ? open(file, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    bool has_it = read(fd, faults, sizeof faults - 1) > 0 && strchr(faults, symbol);
    close(fd);
    return has_it;
}

void hardware_note_fault(char symbol)
{
    const char *file = getenv("FAKE_GPU_FAULTS");
    if (!file || hardware_has_fault(symbol))
        return;
    int fd = open(file, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0 || write(fd, &symbol, 1) != 1)
        abort();
    close(fd);
}

int hardware_card_count(void)
{
    return card_count;
}

uint64_t hardware_total_bytes(int card)
{
    return totals[card];
}

unsigned char hardware_uuid_byte(int card)
{
    return (unsigned char)(0xa0 + card);
}

void hardware_uuid(int card, char out[FAKE_UUID_BYTES])
{
    snprintf(out, FAKE_UUID_BYTES, "GPU-%02x000000-0000-0000-0000-000000000000",
             hardware_uuid_byte(card));
}

/* The descriptor's position is the index, so that another process can tell what it was given. */
static int open_owner(unsigned index)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = index, .l_len = 1};
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || index >= MAX_OWNERS || fcntl(fd, F_OFD_SETLK, &lock) != 0 ||
        lseek(fd, index, SEEK_SET) < 0)
        abort();
    return fd;
}

static owner *add_owner(int *out_fd)
{
    unsigned index = table->count++;
    *out_fd = open_owner(index);
    table->owners[index].pid = (unsigned)getpid();
    return &table->owners[index];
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
    return table->owners[index].pid && !table->owners[index].died_ms &&
           fcntl(probe_fd, F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
}

static bool was_alive_within(unsigned index, uint64_t ms)
{
    owner *each = &table->owners[index];
    if (!each->pid || (each->counted_in && is_alive(each->counted_in - 1)))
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
    for (unsigned i = 0; i < table->count; i++)
        if (was_alive_within(i, late_free_ms))
            used += table->owners[i].bytes[card][LISTED] + table->owners[i].bytes[card][UNLISTED];
    return used;
}

uint64_t hardware_free_bytes(int card)
{
    return sub_or_zero(totals[card], used_bytes(card));
}

bool hardware_allocate(int card, fake_listing listing, uint64_t bytes)
{
    if (bytes > hardware_free_bytes(card))
        return false;
    self()->bytes[card][listing] += bytes;
    if (used_bytes(card) <= totals[card])
        return true;
    hardware_release(card, listing, bytes);
    return false;
}

void hardware_release(int card, fake_listing listing, uint64_t bytes)
{
    self()->bytes[card][listing] -= bytes;
}

void hardware_count_contexts(int card, int change)
{
    self()->contexts[card] += change;
    if (change > 0 && busy_ms)
        usleep((useconds_t)busy_ms * 1000);
}

void hardware_start_graphics(int card)
{
    self()->has_graphics[card] = true;
}

int hardware_export(int card, uint64_t bytes, int contents, unsigned *number)
{
    if (*number)
        return open_owner(*number - 1);
    unsigned index = table->count++;
    int fd = open_owner(index);
    owner *export = &table->owners[index];
    export->counted_in = (unsigned)(self() - table->owners) + 1;
    export->contents = contents;
    export->bytes[card][UNLISTED] = bytes;
    export->pid = (unsigned)getpid();
    *number = index + 1;
    return fd;
}

void hardware_move_to_export(unsigned number)
{
    table->owners[number - 1].counted_in = 0;
}

bool hardware_read_export(int fd, uint64_t *out_bytes, int *out_contents)
{
    off_t index = lseek(fd, 0, SEEK_CUR);
    if (index < 0 || index >= table->count)
        return false;
    *out_contents = table->owners[index].contents;
    *out_bytes = 0;
    for (int card = 0; card < card_count; card++)
        *out_bytes += table->owners[index].bytes[card][UNLISTED];
    return *out_bytes > 0;
}

unsigned hardware_processes(int card, fake_work work, ml_process *out, unsigned capacity)
{
    unsigned count = 0;
    for (unsigned i = 0; i < table->count; i++) {
        const owner *each = &table->owners[i];
        bool is_at_work = work == WORK_COMPUTE ? each->contexts[card] > 0
                                               : work == WORK_GRAPHICS && each->has_graphics[card];
        if (is_at_work && was_alive_within(i, busy_ms) && count++ < capacity)
            out[count - 1] = (ml_process){.pid = each->pid + pid_offset,
                                          .used_bytes = is_unified ? ML_UNKNOWN_BYTES
                                                                   : each->bytes[card][LISTED]};
    }
    return count;
}
