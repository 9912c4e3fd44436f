#include "support.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char root[1024];
char ledger_folder[2048];

void check_status(vrl_status status, vrl_status wanted, const char *file, int line)
{
    if (status != wanted) {
        print_error("\"%s\" where \"%s\" was due: %s\n", vrl_status_name(status),
                    vrl_status_name(wanted), vrl_error_message());
        _fail(file, line);
    }
}

void check_error_has(const char *words, const char *file, int line)
{
    if (!strstr(vrl_error_message(), words)) {
        print_error("\"%s\" is not in: %s\n", words, vrl_error_message());
        _fail(file, line);
    }
}

int make_folder(void **state)
{
    (void)state;
    char path[2048];
    snprintf(root, sizeof root, "%s/vramlet-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    assert_non_null(mkdtemp(root));
    snprintf(ledger_folder, sizeof ledger_folder, "%s/ledger", root);
    setenv("VRAMLET_DIR", ledger_folder, 1);
    snprintf(path, sizeof path, "%s/settings", root);
    setenv("VRAMLET_CONFIG", path, 1);
    write_settings("");
    return 0;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about;
    (void)kind;
    (void)walk;
    return remove(path);
}

int remove_folder(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void write_settings(const char *text)
{
    char path[2048];
    snprintf(path, sizeof path, "%s/settings", root);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    assert_int_equal(dprintf(fd, "%s", text), strlen(text));
    close(fd);
}

vrl_ledger *open_ledger(uint64_t capacity_bytes, uint64_t lease_ns)
{
    vrl_ledger *ledger;
    vrl_ledger_options options = {
        .struct_size = sizeof options, .reserve_factor = 1, .lease_ns = lease_ns};
    assert_ok(vrl_ledger_open_uuid("card", capacity_bytes, &options, &ledger));
    return ledger;
}

vrl_status try_bytes(vrl_ledger *ledger, uint64_t bytes, vrl_lease_id *out_id)
{
    vrl_lease_id unused;
    vrl_request request = {.struct_size = sizeof request, .budget_bytes = bytes};
    return vrl_ledger_try_reserve(ledger, &request, out_id ? out_id : &unused);
}

vrl_lease_id hold(vrl_ledger *ledger, uint64_t bytes)
{
    vrl_lease_id id;
    assert_ok(try_bytes(ledger, bytes, &id));
    return id;
}

vrl_usage usage_of(vrl_ledger *ledger)
{
    vrl_usage usage = {.struct_size = sizeof usage};
    assert_ok(vrl_ledger_usage(ledger, &usage));
    return usage;
}

size_t queue_length(vrl_ledger *ledger)
{
    vrl_listing *queue;
    assert_ok(vrl_ledger_list_queue(ledger, &queue));
    size_t length = vrl_listing_count(queue);
    vrl_listing_free(queue);
    return length;
}

vrl_reservation only_lease(vrl_ledger *ledger)
{
    vrl_listing *listing;
    assert_ok(vrl_ledger_list(ledger, &listing));
    assert_int_equal(vrl_listing_count(listing), 1);
    vrl_reservation shown = *vrl_listing_at(listing, 0);
    vrl_listing_free(listing);
    return shown;
}

size_t find_files(const char *pattern, char first[4096])
{
    char full[4096];
    glob_t found;
    snprintf(full, sizeof full, "%s/%s", ledger_folder, pattern);
    size_t count = glob(full, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    if (count && first)
        snprintf(first, 4096, "%s", found.gl_pathv[0]);
    globfree(&found);
    return count;
}
