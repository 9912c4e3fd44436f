#include "ledger/locks.h"

#include "base/arith.h"
#include "base/error.h"

#include <errno.h>
#include <fcntl.h>

/* A tally's offset is a set bit, 4 bits of card, 10 of seat, and 48 for the amount. */
#define TALLY_BASE (UINT64_C(1) << 62)
#define TALLY_CARD_SHIFT 58
#define TALLY_SEAT_SHIFT 48

/* A figure's is a lower set bit, 4 bits of card, 8 of place, 3 of figure, and 46 for the amount. */
#define FIGURES_BASE (UINT64_C(1) << 61)
#define FIGURES_CARD_SHIFT 57
#define FIGURES_PLACE_SHIFT 49
#define FIGURE_SHIFT 46
#define FIGURE_MASK 7U
#define MAX_PLACES 256
#define MAX_FIGURE ((UINT64_C(1) << FIGURE_SHIFT) - 1)

/* A PID is one byte, at a still lower set bit and that number. */
#define PIDS_BASE (UINT64_C(1) << 60)

/* A mark's is 12 bits of the card's key, 26 of the id, and 24 for the amount. */
#define MARK_KEY_SHIFT 50
#define MARK_KEY_MASK 0xfffU
#define MARK_ID_SHIFT 24
#define MARK_ID_MASK ((UINT64_C(1) << 26) - 1)
#define MARK_SPAN (UINT64_C(1) << MARK_ID_SHIFT)

/* A group's turn is one byte above all marks: a set bit, and the id of its lease. */
#define GROUP_TURN_BASE (UINT64_C(1) << 62)

typedef struct range {
    uint64_t start;
    uint64_t length; /* 0: to the end */
} range;

static bool set_lock(int fd, short type, range where)
{
    struct flock lock = {
        .l_type = type, .l_start = (off_t)where.start, .l_len = (off_t)where.length};
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

static bool is_taken_by_another(void)
{
    return errno == EAGAIN || errno == EACCES;
}

/* Finds some lock that a `probe` lock would collide with: not always the lowest. If it finds
 * none, errno is 0 unless the kernel could not say. */
static bool find_lock(int fd, short probe, range where, range *found)
{
    struct flock lock = {
        .l_type = probe, .l_start = (off_t)where.start, .l_len = (off_t)where.length};
    bool has_failed = fcntl(fd, F_OFD_GETLK, &lock) != 0;
    /* Any other error means that the file takes no locks, as some systems' folders do not. */
    if (!has_failed || (errno != ENOLCK && errno != ENOMEM))
        errno = 0;
    if (has_failed || lock.l_type == F_UNLCK)
        return false;
    uint64_t end = where.start + where.length;
    if (lock.l_len > 0)
        end = min_u64(end, (uint64_t)lock.l_start + (uint64_t)lock.l_len);
    found->start = max_u64(where.start, (uint64_t)lock.l_start);
    found->length = end - found->start;
    return true;
}

typedef struct lock_walk {
    int fd;
    short probe;
    unsigned locks_left; /* bounds the recursion */
    void (*visit)(void *context, range lock);
    void *context;
} lock_walk;

/* False, with errno set, if the kernel could not say. */
static bool walk_locks(lock_walk *walk, range where)
{
    range found;
    while (where.length > 0 && walk->locks_left > 0) {
        if (!find_lock(walk->fd, walk->probe, where, &found))
            return errno == 0;
        walk->locks_left--;
        walk->visit(walk->context, found);
        if (!walk_locks(walk, (range){where.start, found.start - where.start}))
            return false;
        uint64_t after = found.start + found.length;
        where = (range){after, where.start + where.length - after};
    }
    return true;
}

/* Seats and tallies are write locks, which only the file's owner can take. Probing with a read
 * lock sees nothing else. */
bool seat_take(int fd, unsigned seat)
{
    return set_lock(fd, F_WRLCK, (range){seat, 1});
}

bool seat_take_any(int fd, unsigned *out_seat)
{
    for (*out_seat = KEEPER_SEAT + 1; *out_seat < MAX_SEATS; ++*out_seat) {
        if (seat_take(fd, *out_seat))
            return true;
        if (!is_taken_by_another())
            break;
    }
    return false;
}

void seat_leave(int fd)
{
    set_lock(fd, F_UNLCK, (range){0, 0});
}

bool seats_any_taken(int fd)
{
    struct flock lock = {.l_type = F_RDLCK, .l_len = MAX_SEATS};
    /* If the kernel cannot say, it is safer to go on charging the claim. */
    return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

bool seats_any_member(int fd)
{
    range found;
    return find_lock(fd, F_RDLCK, (range){KEEPER_SEAT + 1, MAX_SEATS - 1}, &found);
}

void seat_show_pid(int fd, uint32_t pid)
{
    set_lock(fd, F_WRLCK, (range){PIDS_BASE | pid, 1});
}

bool seats_show_pid(int fd, uint32_t pid)
{
    range found;
    return find_lock(fd, F_RDLCK, (range){PIDS_BASE | pid, 1}, &found);
}

bool turn_take(int fd)
{
    return set_lock(fd, F_WRLCK, (range){MAX_SEATS, 1});
}

void turn_leave(int fd)
{
    set_lock(fd, F_UNLCK, (range){MAX_SEATS, 1});
}

static uint64_t tally_start(unsigned card, unsigned seat)
{
    return TALLY_BASE | (uint64_t)card << TALLY_CARD_SHIFT | (uint64_t)seat << TALLY_SEAT_SHIFT;
}

static bool set_amount(int fd, uint64_t start, uint64_t old, uint64_t now, uint64_t highest)
{
    old = min_u64(old, highest);
    now = min_u64(now, highest);
    if (now > old)
        return set_lock(fd, F_WRLCK, (range){start, now});
    return now == old || set_lock(fd, F_UNLCK, (range){start + now, old - now});
}

/* A folder takes only read locks, which do not exclude each other. So this publishes, then checks.
 */
bool group_turn_take(int folder_fd, vrl_lease_id id)
{
    range turn = {GROUP_TURN_BASE | id, 1};
    range rival;
    if (set_lock(folder_fd, F_RDLCK, turn) && !find_lock(folder_fd, F_WRLCK, turn, &rival))
        return true;
    group_turn_leave(folder_fd, id);
    return false;
}

void group_turn_leave(int folder_fd, vrl_lease_id id)
{
    set_lock(folder_fd, F_UNLCK, (range){GROUP_TURN_BASE | id, 1});
}

bool tally_set(int fd, unsigned card, unsigned seat, uint64_t old_bytes, uint64_t bytes)
{
    return set_amount(fd, tally_start(card, seat), old_bytes, bytes, VRL_MAX_BYTES);
}

static void add_to_tally(void *context, range lock)
{
    tally *sum = context;
    sum->bytes = min_u64(sum->bytes + lock.length, VRL_MAX_BYTES);
    /* A lock that grows between two probes is found again, past its old end. */
    sum->processes += lock.start % (UINT64_C(1) << TALLY_SEAT_SHIFT) == 0;
}

tally tally_read(int fd, unsigned card)
{
    tally sum = {0};
    lock_walk walk = {fd, F_RDLCK, 2 * MAX_SEATS, add_to_tally, &sum};
    sum.is_whole =
        walk_locks(&walk, (range){tally_start(card, 0), (UINT64_C(1) << TALLY_CARD_SHIFT) - 1});
    return sum;
}

static uint64_t figure_start(unsigned card, unsigned place, figure_kind which)
{
    return FIGURES_BASE | (uint64_t)card << FIGURES_CARD_SHIFT |
           (uint64_t)place << FIGURES_PLACE_SHIFT | (uint64_t)which << FIGURE_SHIFT;
}

bool figures_take_place(int fd, unsigned card, unsigned *out_place)
{
    for (*out_place = 0; *out_place < MAX_PLACES; ++*out_place) {
        if (set_lock(fd, F_WRLCK, (range){figure_start(card, *out_place, FIGURE_ALLOCATORS), 1}))
            return true;
        if (!is_taken_by_another())
            break;
    }
    return false;
}

void figures_write(int fd, unsigned card, unsigned place, const allocator_figures *old,
                   const allocator_figures *now)
{
    for (figure_kind each = FIGURE_ALLOCATORS + 1; each < FIGURE_COUNT; each++)
        set_amount(fd, figure_start(card, place, each), old->of[each], now->of[each], MAX_FIGURE);
}

static void add_to_figures(void *context, range lock)
{
    allocator_figures *sum = context;
    uint64_t which = lock.start >> FIGURE_SHIFT & FIGURE_MASK;
    if (which < FIGURE_COUNT)
        sum->of[which] = min_u64(sum->of[which] + lock.length, VRL_MAX_BYTES);
}

allocator_figures figures_read(int fd, unsigned card)
{
    allocator_figures sum = {0};
    lock_walk walk = {fd, F_RDLCK, 2 * MAX_PLACES * FIGURE_COUNT, add_to_figures, &sum};
    walk_locks(&walk, (range){figure_start(card, 0, 0), UINT64_C(1) << FIGURES_CARD_SHIFT});
    return sum;
}

vrl_lease_id mark_short_id(vrl_lease_id id)
{
    return id & MARK_ID_MASK;
}

static uint64_t mark_start(uint32_t key, vrl_lease_id id)
{
    return (uint64_t)(key & MARK_KEY_MASK) << MARK_KEY_SHIFT | mark_short_id(id) << MARK_ID_SHIFT;
}

/* Marks are read locks, the only kind that a folder can have. */
bool mark_set(int folder_fd, uint32_t key, vrl_lease_id id, uint64_t bytes)
{
    uint64_t start = mark_start(key, id);
    uint64_t length = min_u64(round_up(bytes, MIB) / MIB, MARK_SPAN - 1);
    return (length == 0 || set_lock(folder_fd, F_RDLCK, (range){start, length})) &&
           set_lock(folder_fd, F_UNLCK, (range){start + length, MARK_SPAN - length});
}

bool mark_exists(int folder_fd, uint32_t key, vrl_lease_id id)
{
    range found;
    return find_lock(folder_fd, F_WRLCK, (range){mark_start(key, id), 1}, &found) || errno != 0;
}

typedef struct mark_walk {
    mark_list *list;
    bool is_whole;
} mark_walk;

static void collect_mark(void *context, range lock)
{
    mark_walk *walk = context;
    mark found = {mark_short_id(lock.start >> MARK_ID_SHIFT), lock.length * MIB};
    if (lock.start % MARK_SPAN == 0 && lock.length < MARK_SPAN)
        walk->is_whole &= ARRAY_PUSH(walk->list, found);
}

vrl_status marks_read(int folder_fd, uint32_t key, mark_list *out)
{
    mark_walk marks = {out, true};
    lock_walk walk = {folder_fd, F_WRLCK, 2 * MAX_SEATS, collect_mark, &marks};
    if (!walk_locks(&walk, (range){mark_start(key, 0), UINT64_C(1) << MARK_KEY_SHIFT}))
        return FAIL_ERRNO("cannot read the locks on the ledger's folder");
    return marks.is_whole ? VRL_OK : FAIL_HOST_OOM();
}
