/* The ledger among threads and processes, and in a folder that others tamper with. */
#include "support.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define RACERS 8

typedef struct race {
    vrl_ledger *ledger;
    int rounds;
    pthread_barrier_t barrier;
    atomic_int winners;
    atomic_int refusals;
    atomic_int bad_rounds;
} race;

static race *race_new(int rounds)
{
    race *self =
        mmap(NULL, sizeof *self, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&self->barrier, &shared, RACERS);
    self->ledger = open_ledger(10, 0);
    self->rounds = rounds;
    return self;
}

static void *run_race(void *argument)
{
    race *self = argument;
    for (int round = 1; round <= self->rounds; round++) {
        vrl_lease_id id;
        pthread_barrier_wait(&self->barrier);
        vrl_status status = try_bytes(self->ledger, 5, &id);
        self->winners += status == VRL_OK;
        self->refusals += status == VRL_E_NO_ROOM;
        pthread_barrier_wait(&self->barrier);
        self->bad_rounds += self->winners != 2 * round;
        if (status == VRL_OK)
            vrl_ledger_release(self->ledger, id);
    }
    return NULL;
}

static void assert_two_won_each_round(race *self)
{
    assert_int_equal(self->bad_rounds, 0);
    assert_int_equal(self->winners, 2 * self->rounds);
    assert_int_equal(self->refusals, (RACERS - 2) * self->rounds);
    vrl_ledger_close(self->ledger);
    munmap(self, sizeof *self);
}

static void race_processes(int rounds)
{
    race *self = race_new(rounds);
    for (int i = 0; i < RACERS; i++) {
        if (fork() == 0) {
            run_race(self);
            _exit(0);
        }
    }
    while (wait(NULL) > 0)
        continue;
    assert_two_won_each_round(self);
}

static void of_eight_processes_exactly_two_win(void **state)
{
    (void)state;
    race_processes(300);
}

static void exactly_two_win_also_when_the_folders_lock_is_stuck(void **state)
{
    (void)state;
    char folder[4096];
    vrl_ledger_close(open_ledger(10, 0));
    find_files("", folder);
    int stuck = open(folder, O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(stuck, LOCK_EX), 0);
    race_processes(15);
    close(stuck);
}

static void of_eight_threads_on_one_handle_exactly_two_win(void **state)
{
    (void)state;
    race *self = race_new(300);
    pthread_t threads[RACERS];
    for (int i = 0; i < RACERS; i++)
        pthread_create(&threads[i], NULL, run_race, self);
    for (int i = 0; i < RACERS; i++)
        pthread_join(threads[i], NULL);
    assert_two_won_each_round(self);
}

static void a_lease_dies_with_its_process_though_a_forked_child_lives(void **state)
{
    (void)state;
    vrl_ledger *ledger = open_ledger(10, 0);
    int ends[2];
    pid_t grandchild;
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        alarm(30);
        if (try_bytes(ledger, 7, NULL) == VRL_OK && fork() == 0) {
            alarm(30);
            grandchild = getpid();
            if (write(ends[1], &grandchild, sizeof grandchild) < 0)
                _exit(1);
        }
        pause();
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], &grandchild, sizeof grandchild), sizeof grandchild);
    assert_int_equal(usage_of(ledger).reserved_bytes, 7);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    assert_int_equal(usage_of(ledger).reserved_bytes, 0);
    assert_int_equal(find_files("*", NULL), 0);
    assert_int_equal(kill(grandchild, SIGKILL), 0);
    close(ends[0]);
    vrl_ledger_close(ledger);
}

static void a_forked_child_cannot_end_its_parents_lease(void **state)
{
    (void)state;
    vrl_ledger *ledger = open_ledger(10, 0);
    vrl_lease_id id = hold(ledger, 7);
    pid_t child = fork();
    if (child == 0) {
        vrl_status status = vrl_ledger_release(ledger, id);
        vrl_ledger_close(ledger);
        _exit(status);
    }
    int status;
    waitpid(child, &status, 0);
    assert_int_equal(WEXITSTATUS(status), VRL_E_NOT_FOUND);
    assert_int_equal(usage_of(ledger).reserved_bytes, 7);
    vrl_ledger_close(ledger);
}

static void truncate_record(const char *path)
{
    assert_int_equal(truncate(path, 20), 0);
}

static void garble_record(const char *path)
{
    char noise[8192];
    memset(noise, 0xa5, sizeof noise);
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_int_equal(write(fd, noise, sizeof noise), sizeof noise);
    close(fd);
}

static void delete_records(const char *path)
{
    char other[4096];
    assert_int_equal(unlink(path), 0);
    while (find_files("*", other))
        unlink(other);
}

static void a_damaged_or_deleted_record_is_still_charged_and_comes_back(void **state)
{
    (void)state;
    void (*const harms[])(const char *) = {truncate_record, garble_record, delete_records};
    for (size_t i = 0; i < 2 * COUNT_OF(harms); i++) {
        vrl_ledger *holder = open_ledger(10 * GIB, 0);
        vrl_ledger *other = open_ledger(10 * GIB, 0);
        bool has_grown = i % 2;
        vrl_lease_id id = hold(holder, has_grown ? GIB : 7 * GIB);
        assert_ok(vrl_ledger_resize(holder, id, 7 * GIB));
        /* Twice, since what has come back must be as well guarded as the original. */
        for (int again = 0; again < 2; again++) {
            char path[4096];
            find_files("lease.*", path);
            harms[i / 2](path);
            assert_status(try_bytes(other, 3 * GIB + 1, NULL), VRL_E_NO_ROOM);
            assert_int_equal(only_lease(other).flags, VRL_RESERVATION_DAMAGED);
            assert_int_equal(only_lease(other).budget_bytes, 7 * GIB);

            assert_ok(vrl_ledger_renew(holder, id));
            assert_int_equal(only_lease(other).flags, 0);
            assert_int_equal(only_lease(other).id, id);
        }
        vrl_ledger_close(holder);
        hold(other, 10 * GIB);
        vrl_ledger_close(other);
    }
}

static void a_small_first_name_does_not_hide_growth_or_overuse(void **state)
{
    (void)state;
    vrl_ledger *holder = open_ledger(10 * GIB, 0);
    vrl_ledger *other = open_ledger(10 * GIB, 0);
    vrl_lease_id id = hold(holder, GIB);
    assert_ok(vrl_ledger_report_use(holder, id, 4 * GIB));
    assert_status(try_bytes(other, 7 * GIB, NULL), VRL_E_NO_ROOM);
    for (uint64_t bytes = 5 * GIB; bytes <= 9 * GIB; bytes += GIB) {
        assert_ok(vrl_ledger_resize(holder, id, bytes));
        assert_status(try_bytes(other, 10 * GIB - bytes + 1, NULL), VRL_E_NO_ROOM);
    }
    char path[4096];
    assert_int_equal(find_files("lease.*", path), 3);
    assert_int_equal(find_files("lease.*.4294967296.*", path), 1);
    unlink(path);
    assert_int_equal(find_files("lease.*.9663676416.*", path), 1);
    unlink(path);
    assert_status(try_bytes(other, 2 * GIB, NULL), VRL_E_NO_ROOM);
    assert_ok(vrl_ledger_renew(holder, id));
    assert_int_equal(find_files("lease.*.9663676416.*", path), 1);
    vrl_ledger_close(holder);
    vrl_ledger_close(other);
}

static void dead_records_do_not_pile_up_while_there_is_room(void **state)
{
    (void)state;
    vrl_ledger *ledger = open_ledger(GIB, 0);
    for (size_t living = 0; living <= 600; living += 600) {
        for (size_t i = 0; i < living; i++)
            hold(ledger, 1);
        for (int i = 0; i < 400; i++) {
            if (fork() == 0)
                _exit(try_bytes(ledger, 1, NULL));
            wait(NULL);
        }
        assert_in_range(find_files("*", NULL), living + 1, living + 150);
    }
    vrl_ledger_close(ledger);
}

static void a_removed_folder_comes_back_with_its_leases(void **state)
{
    (void)state;
    vrl_ledger *ledger = open_ledger(10 * GIB, 0);
    vrl_lease_id id = hold(ledger, 7 * GIB);
    char path[4096];
    find_files("lease.*", path);
    unlink(path);
    find_files("", path);
    assert_int_equal(rmdir(path), 0);
    assert_ok(vrl_ledger_renew(ledger, id));
    assert_int_equal(only_lease(ledger).id, id);
    find_files("lease.*", path);
    unlink(path);
    assert_int_equal(usage_of(ledger).reserved_bytes, 7 * GIB);
    vrl_ledger_close(ledger);
}

static void things_that_only_look_like_records_count_for_nothing(void **state)
{
    (void)state;
    vrl_ledger *ledger = open_ledger(10, 0);
    hold(ledger, 1);
    char real[4096];
    char fake[4096];
    find_files("lease.*", real);
    for (int kind = 0; kind < 4; kind++) {
        memcpy(fake, real, sizeof fake);
        memcpy(strstr(fake, "/lease.") + strlen("/lease."),
               (char[]){'1', '1', '1', '1', '1', (char)('0' + kind)}, 6);
        int made = kind == 0   ? mkfifo(fake, 0666)
                   : kind == 1 ? mkdir(fake, 0777)
                   : kind == 2 ? symlink(real, fake)
                               : close(creat(fake, 0644));
        assert_int_equal(made, 0);
    }
    hold(ledger, 9);
    assert_int_equal(usage_of(ledger).reserved_bytes, 10);
    vrl_ledger_close(ledger);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LEDGER_TEST(of_eight_processes_exactly_two_win),
        LEDGER_TEST(exactly_two_win_also_when_the_folders_lock_is_stuck),
        LEDGER_TEST(of_eight_threads_on_one_handle_exactly_two_win),
        LEDGER_TEST(a_lease_dies_with_its_process_though_a_forked_child_lives),
        LEDGER_TEST(a_forked_child_cannot_end_its_parents_lease),
        LEDGER_TEST(a_damaged_or_deleted_record_is_still_charged_and_comes_back),
        LEDGER_TEST(a_small_first_name_does_not_hide_growth_or_overuse),
        LEDGER_TEST(dead_records_do_not_pile_up_while_there_is_room),
        LEDGER_TEST(a_removed_folder_comes_back_with_its_leases),
        LEDGER_TEST(things_that_only_look_like_records_count_for_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
