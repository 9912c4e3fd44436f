#include "ledger/keep.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/units.h"
#include "ledger/folder.h"
#include "ledger/listing.h"
#include "ledger/record.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_VERSION 1

static const char *name_format(const keep_free *self, char out[RECORD_NAME_BYTES])
{
    snprintf(out, RECORD_NAME_BYTES,
             KEEP_PREFIX "%d.%" PRIu64 ".%" PRIu64 ".%" PRIu64 ".%" PRIu64 ".%08" PRIx32,
             FORMAT_VERSION, self->number, self->bytes, self->outside_bytes, self->expiry_unix_ns,
             self->key);
    return out;
}

#define NAME_OF(setting) name_format((setting), (char[RECORD_NAME_BYTES]){0})

bool keep_name_parse(const char *file, keep_free *out)
{
    uint64_t version;
    claim_name keys = {0};
    if (!record_name_starts(file, KEEP_PREFIX))
        return false;
    file += sizeof KEEP_PREFIX - 1;
    bool is_whole = record_parse_field(&file, UINT16_MAX, &version) && version == FORMAT_VERSION &&
                    record_parse_field(&file, UINT32_MAX, &out->number) &&
                    record_parse_field(&file, VRL_MAX_BYTES, &out->bytes) &&
                    record_parse_field(&file, VRL_MAX_BYTES, &out->outside_bytes) &&
                    record_parse_field(&file, INT64_MAX, &out->expiry_unix_ns) &&
                    record_parse_keys(file, &keys) && keys.count == 1;
    out->key = keys.keys[0];
    return is_whole;
}

bool keep_is_expired(const keep_free *self)
{
    return self->expiry_unix_ns && clock_unix_ns() >= (int64_t)self->expiry_unix_ns;
}

keep_free keep_largest(const keep_free *all, size_t count, uint32_t key)
{
    keep_free largest = {0};
    for (size_t i = 0; i < count; i++)
        if (all[i].key == key && keep_set_aside_bytes(all[i]) > keep_set_aside_bytes(largest))
            largest = all[i];
    return largest;
}

static vrl_status create(int folder_fd, const keep_free *setting)
{
    int fd = openat(folder_fd, NAME_OF(setting), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0)
        return FAIL_ERRNO("cannot put the keep-free setting in the ledger's folder");
    close(fd);
    return VRL_OK;
}

static vrl_status remove_earlier(const survey *view, bool of_all_users)
{
    for (size_t i = 0; i < view->scan.keeps.count; i++) {
        const keep_free *each = &view->scan.keeps.items[i];
        struct stat about;
        if (each->key != view->ledger->cards[0].key)
            continue;
        int result = fstatat(view->folder_fd, NAME_OF(each), &about, AT_SYMLINK_NOFOLLOW);
        if (result == 0 && (of_all_users || about.st_uid == geteuid()))
            result = unlinkat(view->folder_fd, NAME_OF(each), 0);
        if (result != 0 && errno != ENOENT)
            return FAIL_ERRNO("cannot remove the earlier keep-free setting");
    }
    return VRL_OK;
}

static vrl_status check_setting(const vrl_ledger *ledger, uint64_t bytes, uint64_t duration_ns)
{
    const claim_card *card = &ledger->cards[0];
    if (ledger->has_no_device || card->parent_id)
        return FAIL(VRL_E_UNSUPPORTED, "keep-free needs the ledger of a whole device");
    if (bytes > card->total_bytes)
        return FAIL(VRL_E_INVALID, "%s cannot be kept free of a device that has %s",
                    SIZE_TEXT(bytes), SIZE_TEXT(card->total_bytes));
    if (duration_ns > MAX_DURATION_NS)
        return FAIL(VRL_E_INVALID, "keep-free's time is over 100 years");
    return VRL_OK;
}

/* The new setting comes before the old one goes, so that no holder sees neither. */
vrl_status vrl_ledger_keep_free(vrl_ledger *ledger, uint64_t bytes, uint64_t duration_ns)
{
    if (!ledger)
        return FAIL_NULL();
    survey view = survey_make(ledger);
    vrl_status status = check_setting(ledger, bytes, duration_ns);
    if (status == VRL_OK)
        status = listing_survey(&view);
    uint32_t key = ledger->cards[0].key;
    keep_free setting = {key, bytes, survey_outside_bytes(&view, key),
                         duration_ns ? (uint64_t)clock_unix_ns() + duration_ns : 0,
                         random_u64() % UINT32_MAX};
    if (status == VRL_OK && bytes)
        status = create(view.folder_fd, &setting);
    if (status == VRL_OK) {
        status = remove_earlier(&view, !bytes && geteuid() == 0);
        if (status != VRL_OK && bytes)
            unlinkat(view.folder_fd, NAME_OF(&setting), 0);
    }
    survey_free(&view);
    return status;
}
