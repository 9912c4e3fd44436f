/* Runs a story once for each call, to the C library or the driver, that each of its steps makes,
 * and fails that call. It then does so again with every later call of the step failing too.
 *
 * A step that fails must give a cause, leave the state as it was, and work when it is tried again.
 * From there on, and also if it worked in spite of the fault, every state must be as with no fault.
 * At the end no memory, mapping, descriptor, thread, or memory of the card may be left. */
#ifndef VRL_TESTS_UNIT_FAULTS_SWEEP_H
#define VRL_TESTS_UNIT_FAULTS_SWEEP_H

#include "../rig.h"
#include "calls.h"

#define STATE_BYTES 512

typedef struct story {
    void (*tell)(void);
    /* Says through note() what a failed step may not change, and asserts what always holds. */
    void (*describe)(void);
    /* Calls, between spaces, that the steps must be seen to make. "driver" is any to the driver. */
    const char *reaches;
} story;

void sweep(story told);
/* Only the first half: for a slow story, or a step that cannot be undone while calls fail. */
void sweep_single_faults(story told);

/* As LEDGER_TEST. If the test fails, its end says which fault that came of. */
#define SWEEP_TEST(test) cmocka_unit_test_setup_teardown(test, make_folder, end_sweeps)
int end_sweeps(void **state);

__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

#define STEP(call) TAKE_STEP(#call, call, VRL_OK, false)
#define STEP_GIVING(call, wanted) TAKE_STEP(#call, call, wanted, false)
/* For one whose header says that it may fail and still have had its whole effect. */
#define STEP_THAT_MAY_STAND(call) TAKE_STEP(#call, call, VRL_OK, true)
/* For one that cannot fail. It must set to NULL what `describe` may no longer use. */
#define LAST_STEP(destroy, handle)                                                                 \
    TAKE_STEP(#destroy, (destroy(handle), (handle) = NULL, VRL_OK), VRL_OK, false)

#define TAKE_STEP(text, call, wanted, may_stand)                                                   \
    do                                                                                             \
        step_begin(text);                                                                          \
    while (!step_end((call), (wanted), (may_stand)))
void step_begin(const char *text);
/* False if it must be tried again. */
bool step_end(vrl_status status, vrl_status wanted, bool may_stand);

#endif
