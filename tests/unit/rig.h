/* A card to test regions and heaps on: the test driver's or a real one. */
#ifndef VRL_TESTS_UNIT_RIG_H
#define VRL_TESTS_UNIT_RIG_H

#include "support.h"

#include "driver/calls.h"

#include <semaphore.h>
#include <stdatomic.h>

#define assert_cu(call) assert_int_equal(call, CU_OK)

/* Card 0, whose context is current, and three idle streams. */
extern vrl_device *card;
extern cu_stream streams[3];
int rig_start(void **state);
int rig_stop(void **state);

/* Gives the test an empty `heap` on the card, and a ledger folder. It validates the heap after. */
#define HEAP_TEST(test) cmocka_unit_test_setup_teardown(test, make_heap, end_heap)
extern vrl_heap *heap;
int make_heap(void **state);
int end_heap(void **state);

void *take(uint64_t bytes, vrl_stream stream);
void *take_from(vrl_pool_id pool_id, uint64_t bytes, vrl_stream stream);
void give(void *address);
uint64_t card_free_bytes(void);
vrl_heap_stats heap_stats(void);
vrl_region_stats region_stats(vrl_region *region);

/* Work that keeps a stream busy until it is ended. Ending it fails the test if the stall had
 * given up by then, which means that something waited for it. */
typedef struct stall {
    cu_stream stream;
    sem_t gate;
    atomic_bool has_given_up;
} stall;
void stall_begin(stall *self, cu_stream stream);
void stall_end(stall *self);

/* Work that takes 30 ms. */
void nap(void *unused);

/* Marks each MiB of the bytes, and their end. */
void stamp(void *start, uint64_t bytes, uint64_t seed);
void assert_stamped(const void *start, uint64_t bytes, uint64_t seed);

#endif
