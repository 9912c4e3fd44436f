/* What the unit tests share. */
#ifndef VRL_TESTS_UNIT_SUPPORT_H
#define VRL_TESTS_UNIT_SUPPORT_H

#include "base/arith.h"
#include "base/clock.h"

#include <vramlet/vramlet.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define assert_ok(call) assert_status(call, VRL_OK)
#define assert_status(call, wanted) check_status((call), (wanted), __FILE__, __LINE__)
#define assert_error_has(words) check_error_has((words), __FILE__, __LINE__)

void check_status(vrl_status status, vrl_status wanted, const char *file, int line);
void check_error_has(const char *words, const char *file, int line);

/* Gives the test a folder of its own as VRAMLET_DIR, and an empty settings file. */
#define LEDGER_TEST(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)
int make_folder(void **state);
int remove_folder(void **state);
extern char ledger_folder[2048];

void write_settings(const char *text);

/* On one card, whose capacity is `capacity_bytes`. */
vrl_ledger *open_ledger(uint64_t capacity_bytes, uint64_t lease_ns);

vrl_status try_bytes(vrl_ledger *ledger, uint64_t bytes, vrl_lease_id *out_id);
vrl_lease_id hold(vrl_ledger *ledger, uint64_t bytes);
vrl_usage usage_of(vrl_ledger *ledger);
size_t queue_length(vrl_ledger *ledger);
/* Its texts are no longer valid. */
vrl_reservation only_lease(vrl_ledger *ledger);

/* The files in the folder whose names match a shell pattern. `first` may be NULL. */
size_t find_files(const char *pattern, char first[4096]);

#endif
