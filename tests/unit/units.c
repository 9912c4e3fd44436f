/* Sizes, durations, text and settings, as people type and save them. */
#include "support.h"

#include "base/text.h"
#include "base/units.h"
#include "ledger/store/settings.h"

#include <string.h>

typedef struct reading {
    const char *text;
    uint64_t value;
} reading;

static void sizes_read_as_people_type_them(void **state)
{
    (void)state;
    static const reading cases[] = {{"10G", 10 * GIB},       {"10GB", 10 * GIB},
                                    {"10GiB", 10 * GIB},     {"10 gb", 10 * GIB},
                                    {" 10Gi\r\n", 10 * GIB}, {"10\xc2\xa0GB", 10 * GIB},
                                    {"1.5G", 1536 * MIB},    {".5g", 512 * MIB},
                                    {"512M", 512 * MIB},     {"010K", 10 * KIB},
                                    {"+2T", 2048 * GIB},     {"7 bytes", 7},
                                    {"0.1G", 107374182},     {"1.00000000000000000000000001G", GIB},
                                    {"50%", 3 * GIB},        {"12.5 %", 768 * MIB},
                                    {"100%", 6 * GIB},       {"128T", VRL_MAX_BYTES}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t bytes;
        assert_ok(vrl_size_parse(cases[i].text, 6 * GIB, &bytes));
        assert_int_equal(bytes, cases[i].value);
    }
}

static void a_bad_size_names_its_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"10", "no unit"},
                                           {"1,5G", "comma"},
                                           {"-1G", "negative"},
                                           {"\xe2\x88\x92"
                                            "1G",
                                            "negative"},
                                           {"99999999999999999999999G", "too large"},
                                           {"17179869184G", "too large"},
                                           {"16E", "too large"},
                                           {"100.1%", "more than 100%"},
                                           {"", "empty"},
                                           {"G", "number"},
                                           {"nan", "number"},
                                           {"1e3G", "unit"},
                                           {"1.2.3G", "unit"},
                                           {"10G x", "unit"},
                                           {"10 gigabytesgigabytes", "unit"},
                                           {"\x1b[2J", "\\x1b[2J"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t bytes = 7;
        assert_status(vrl_size_parse(cases[i][0], GIB, &bytes), VRL_E_INVALID);
        assert_error_has(cases[i][1]);
        assert_int_equal(bytes, 7);
    }
    assert_status(vrl_size_parse("50%", 0, &(uint64_t){0}), VRL_E_INVALID);
}

static void sizes_print_short(void **state)
{
    (void)state;
    static const reading cases[] = {{"0 B", 0},
                                    {"1023 B", 1023},
                                    {"10 GiB", 10 * GIB},
                                    {"1.5 GiB", 1536 * MIB},
                                    {"1.05 MiB", 1101005},
                                    {"16 EiB", UINT64_MAX}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(SIZE_TEXT(cases[i].value), cases[i].text);
}

static void durations_read_as_people_type_them(void **state)
{
    (void)state;
    static const reading cases[] = {{"500ms", 500 * MILLISECOND}, {"0", 0},
                                    {"2.5", 2500 * MILLISECOND},  {"10m", 10 * MINUTE},
                                    {"10 Minutes", 10 * MINUTE},  {"1h30m", 90 * MINUTE},
                                    {"1.5h", 90 * MINUTE},        {"2d", 2 * DAY}};
    static const char *const bad[] = {"", "-1s", "1,5s", "1h30", "10x", "999999999d", "1:30"};
    uint64_t ns;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(vrl_duration_parse(cases[i].text, &ns));
        assert_int_equal(ns, cases[i].value);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_status(vrl_duration_parse(bad[i], &ns), VRL_E_INVALID);
}

static void text_cannot_steer_a_terminal_and_is_never_cut_inside_a_character(void **state)
{
    (void)state;
    static const char hostile[] = {'a',    0x1b,   '\n',   '\xc2', '\x9b', '\x9b', '\xe2',
                                   '\x80', '\xae', '\xc3', '\xa9', '\xc0', '\xaf', 0};
    char out[64];
    assert_string_equal(text_for_terminal(hostile, out, sizeof out),
                        "a\\x1b\\x0a\\u009b\\x9b\\u202e\xc3\xa9\\xc0\\xaf");
    assert_string_equal(text_as_utf8("a\xff\n\xe2\x80", out, sizeof out),
                        "a\xef\xbf\xbd\n\xef\xbf\xbd\xef\xbf\xbd");
    assert_string_equal(text_for_terminal("a\xc3\xa9", out, 3), "a");
}

static vrl_status parse(const char *text, size_t length, settings *out)
{
    char copy[512] = "";
    memcpy(copy, text, length);
    return settings_parse(copy, length, out);
}

static void assert_sample_settings(const char *text, size_t length)
{
    settings read;
    assert_ok(parse(text, length, &read));
    assert_int_equal(read.reserve_ppm, 900000);
    assert_int_equal(read.patience_ns, 90 * SECOND);
    assert_int_equal(read.quota_ppm, 500000);
    assert_int_equal(read.max_priority, 3);
}

static void settings_read_the_same_however_they_are_saved(void **state)
{
    (void)state;
    static const char *const files[] = {
        "reserve_factor = 0.9\npatience = 90s\nuser_quota = 0.5\nmax_priority = 3\n",
        "\xef\xbb\xbfreserve_factor=0.9\r\npatience=90s\r\n\r\nuser_quota=50%\r\nmax_priority=3",
        ("# ours\rversion = 1\r\tReserve_Factor\t=\t.90 # most\rpatience = \"1m30s\"\r"
         "user_quota\xc2\xa0= '50 %'\r; last\rmax_priority = 3 \r\x1a")};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_sample_settings(files[i], strlen(files[i]));
    for (int is_big = 0; is_big <= 1; is_big++) {
        char wide[256] = {is_big ? '\xfe' : '\xff', is_big ? '\xff' : '\xfe'};
        for (size_t i = 0; files[0][i]; i++)
            wide[2 + 2 * i + is_big] = files[0][i];
        assert_sample_settings(wide, 2 + 2 * strlen(files[0]));
    }
}

static void the_disk_tiers_settings_are_read(void **state)
{
    (void)state;
    static const struct {
        const char *text, *folder;
        uint64_t limit_bytes;
    } cases[] = {
        {"patience = 1m# it's short", "", SWAP_LIMIT_DEFAULT},
        {"swap_limit = 0", "", 0},
        {"swap_limit = '1.5 GB'#\nswap_dir = /mnt/My Disk/a=b # it's fast", "/mnt/My Disk/a=b",
         3 * GIB / 2},
        {"swap_dir = /a/long/one\nswap_dir=/b;\r\nswap_limit=2T", "/b", 2048 * GIB},
        {"swap_dir = \"/mnt/disk #2; it's\" # \"fast\"", "/mnt/disk #2; it's", SWAP_LIMIT_DEFAULT}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        settings read;
        assert_ok(parse(cases[i].text, strlen(cases[i].text), &read));
        assert_string_equal(read.swap_dir, cases[i].folder);
        assert_int_equal(read.swap_limit_bytes, cases[i].limit_bytes);
    }
}

/* Long enough that surrogate pairs straddle the decoder's buffers. */
static void utf16_is_decoded_whole_or_refused(void **state)
{
    (void)state;
    char wide[500] = "\xff\xfe#";
    for (size_t at = 4; at < sizeof wide; at += 4)
        memcpy(wide + at, (char[]){'\x3d', '\xd8', '\x01', '\xde'}, 4);
    settings read;
    assert_ok(parse(wide, sizeof wide, &read));
    for (size_t cut = 1; cut < 4; cut++) {
        assert_status(parse(wide, sizeof wide - cut, &read), VRL_E_INVALID);
        assert_error_has("line 1: it is not text");
    }
    wide[2] = 'x';
    assert_status(parse(wide, sizeof wide, &read), VRL_E_INVALID);
    assert_error_has("x\xf0\x9f\x98\x81");
    assert_ok(parse(wide, 0, &read));
}

static void a_bad_setting_is_named_by_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"\r\n\r\nreserve_factr = 1", "line 3: reserve_factr: no such setting"},
        {"reserve_factor = 0,9", "comma"},
        {"reserve_factor = 85", "at most 1"},
        {"user_quota = 0", "above 0"},
        {"patience", "key = value"},
        {"patience =", "empty"},
        {"max_priority = high", "whole number"},
        {"swap_limit = 10", "no unit"},
        {"swap_limit = 50%", "percentage"},
        {"swap_dir =", "not a full path"},
        {"swap_dir = ~/swap", "not a full path"},
        {"swap_dir = \"/mnt/a # b", "not a full path"},
        {"swap_dir = /mnt/disk#2", "line 1: put a path with \"#\" in quotes"},
        {"version = 2", "reads version 1"}};
    settings read;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_status(parse(cases[i][0], strlen(cases[i][0]), &read), VRL_E_INVALID);
        assert_error_has(cases[i][1]);
    }
    assert_status(parse("p\0a\0", 4, &read), VRL_E_INVALID);
    assert_error_has("not text");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_read_as_people_type_them),
        cmocka_unit_test(a_bad_size_names_its_cause),
        cmocka_unit_test(sizes_print_short),
        cmocka_unit_test(durations_read_as_people_type_them),
        cmocka_unit_test(text_cannot_steer_a_terminal_and_is_never_cut_inside_a_character),
        cmocka_unit_test(settings_read_the_same_however_they_are_saved),
        cmocka_unit_test(the_disk_tiers_settings_are_read),
        cmocka_unit_test(utf16_is_decoded_whole_or_refused),
        cmocka_unit_test(a_bad_setting_is_named_by_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
