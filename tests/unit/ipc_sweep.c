/* Sharing a heap's blocks, and each of its calls failing. A process may open its own handles. */
#include "faults/sweep.h"

#include "ipc/exporter.h"
#include "ipc/importer.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int64_t idle_descriptors;

static void *open_handle(const vrl_ipc_handle *handle)
{
    void *address;
    assert_ok(vrl_ipc_open(card, handle, &address));
    return address;
}

/* It comes first, since only then is the thread started. */
static void a_first_handle_fails_whole_and_then_warns_until_it_is_opened(void **state)
{
    (void)state;
    vrl_ipc_handle handle;
    void *block = take(1000, NULL);
    static const char *const calls[] = {"reallocarray", "calloc",         "socket", "bind",
                                        "listen",       "pthread_create", "malloc"};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        fault_arm((fault){.kinds = FAULT_ANY, .name = calls[i], .nth = 1});
        assert_int_not_equal(vrl_heap_share(heap, block, &handle), VRL_OK);
        assert_non_null(fault_disarm());
        assert_null(vrl_ipc_warning());
    }
    assert_ok(vrl_heap_share(heap, block, &handle));
    idle_descriptors = resources_held().descriptors;
    assert_non_null(strstr(vrl_ipc_warning(), "needs vramlet too"));
    assert_ok(vrl_ipc_close(card, open_handle(&handle)));
    assert_null(vrl_ipc_warning());
    give(block);
}

static void both_ends_see_the_same_bytes_of_each_block(void **state)
{
    (void)state;
    static const uint64_t sizes[] = {600, 70000, 3 * MIB + 512, 150 * MIB};
    char *blocks[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        vrl_ipc_handle handle, again;
        blocks[i] = take(sizes[i], NULL);
        stamp(blocks[i], sizes[i], i);
        assert_ok(vrl_heap_share(heap, blocks[i] + sizes[i] - 1, &handle));
        assert_ok(vrl_heap_share(heap, blocks[i], &again));
        assert_memory_equal(&handle, &again, sizeof handle);
        char *opened = open_handle(&handle);
        assert_ptr_equal(open_handle(&handle), opened);
        assert_ok(vrl_ipc_close(card, opened));
        assert_stamped(opened, sizes[i], i);
        stamp(opened, sizes[i], i + 10);
        assert_ok(vrl_ipc_close(card, opened));
        assert_stamped(blocks[i], sizes[i], i + 10);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        give(blocks[i]);
}

static void a_handle_ends_with_its_block_or_its_heap(void **state)
{
    (void)state;
    vrl_ipc_handle old, fresh;
    void *block = take(MIB, NULL), *opened;
    assert_ok(vrl_heap_share(heap, block, &old));
    give(block);
    assert_int_equal(vrl_heap_share(heap, block, &fresh), VRL_E_NOT_FOUND);
    assert_ptr_equal(take(MIB, NULL), block);
    assert_ok(vrl_heap_share(heap, block, &fresh));
    assert_int_equal(vrl_ipc_open(card, &old, &opened), VRL_E_NOT_FOUND);
    assert_null(opened);

    stamp(block, MIB, 3);
    void *kept = open_handle(&fresh);
    vrl_heap_destroy(heap);
    assert_ok(vrl_heap_create(card, NULL, &heap));
    assert_stamped(kept, MIB, 3);
    uint64_t free_bytes = card_free_bytes();
    assert_ok(vrl_ipc_close(card, kept));
    assert_int_equal(card_free_bytes(), free_bytes + 2 * MIB);
    assert_int_equal(vrl_ipc_open(card, &fresh, &opened), VRL_E_NOT_FOUND);
}

static void bad_arguments_are_refused(void **state)
{
    (void)state;
    vrl_ipc_handle handle = {0};
    vrl_device *host;
    vrl_heap *on_host;
    void *address;
    assert_int_equal(vrl_heap_share(NULL, &handle, &handle), VRL_E_INVALID);
    assert_int_equal(vrl_heap_share(heap, &handle, NULL), VRL_E_INVALID);
    assert_int_equal(vrl_ipc_open(card, NULL, &address), VRL_E_INVALID);
    assert_int_equal(vrl_ipc_open(card, &handle, &address), VRL_E_DRIVER);
    assert_int_equal(vrl_ipc_close(NULL, &handle), VRL_E_INVALID);
    assert_ok(vrl_ipc_close(card, NULL));

    assert_ok(vrl_device_open("host:1G", &host));
    assert_ok(vrl_heap_create(host, NULL, &on_host));
    assert_ok(vrl_heap_alloc(on_host, 1, NULL, &address));
    assert_int_equal(vrl_heap_share(on_host, address, &handle), VRL_E_UNSUPPORTED);
    assert_int_equal(vrl_ipc_open(host, &handle, &address), VRL_E_UNSUPPORTED);
    vrl_heap_destroy(on_host);
    vrl_device_close(host);
}

static void an_open_gives_up_on_an_owner_that_stays_parked(void **state)
{
    (void)state;
    cu_ipc_handle handle;
    cu_address address;
    void *block = take(MIB, NULL);
    ipc_opener opener = {driver_table(), 0, SECOND, NULL};
    assert_ok(vrl_heap_share(heap, block, (vrl_ipc_handle *)&handle));
    assert_ok(ipc_pause_lending(0));
    assert_int_equal(ipc_open(&opener, &handle, &address), VRL_E_TIMEOUT);
    ipc_resume_lending();
    assert_ok(vrl_ipc_close(card, open_handle((vrl_ipc_handle *)&handle)));
    give(block);
}

static void *imported;

static void describe_import(void)
{
    note("%d", ipc_find_import((uintptr_t)imported, &(ipc_import_info){0}));
}

static void share_a_block(void)
{
    vrl_ipc_handle handle;
    void *block = take(3 * MIB, NULL);
    stamp(block, 3 * MIB, 5);
    STEP(vrl_heap_share(heap, block, &handle));
    STEP(vrl_ipc_open(card, &handle, &imported));
    assert_stamped(imported, 3 * MIB, 5);
    STEP(vrl_ipc_close(card, imported));
    give(block);
    assert_ok(vrl_heap_trim(heap, 0, VRL_WAIT_FOREVER));
    /* The owner's thread closes its end of the connection a moment later. */
    for (unsigned i = 0; i < 30000 && resources_held().descriptors > idle_descriptors; i++)
        clock_sleep(MILLISECOND);
}

static void a_handle_opens_or_holds_nothing(void **state)
{
    (void)state;
    sweep(
        (story){share_a_block, describe_import, "getrandom socket connect sendmsg recvmsg driver"});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HEAP_TEST(a_first_handle_fails_whole_and_then_warns_until_it_is_opened),
        HEAP_TEST(both_ends_see_the_same_bytes_of_each_block),
        HEAP_TEST(a_handle_ends_with_its_block_or_its_heap),
        HEAP_TEST(bad_arguments_are_refused),
        HEAP_TEST(an_open_gives_up_on_an_owner_that_stays_parked),
        HEAP_TEST(a_handle_opens_or_holds_nothing),
    };
    return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
