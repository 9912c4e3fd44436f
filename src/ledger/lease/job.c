#include "ledger/lease/job.h"

#include "base/error.h"
#include "base/file.h"
#include "ledger/lease/auto_job.h"
#include "ledger/store/marks.h"
#include "ledger/store/record.h"
#include "ledger/store/scan.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each link is "FOLDER:RECORD," with both parts in hexadecimal. */
static const char hex_digits[] = "0123456789abcdef";

static char *put_hex(char *at, const void *bytes, size_t length, char end)
{
    for (const unsigned char *byte = bytes; length-- > 0; byte++) {
        *at++ = hex_digits[*byte >> 4];
        *at++ = hex_digits[*byte & 15];
    }
    *at++ = end;
    return at;
}

/* Returns the number of bytes, or 0 if the text is not as put_hex() writes it. */
static size_t take_hex(const char **cursor, char end, unsigned char *out, size_t out_bytes)
{
    const char *text = *cursor;
    size_t digits = strspn(text, hex_digits);
    if (text[digits] != end || digits % 2 || digits / 2 > out_bytes)
        return 0;
    for (size_t i = 0; i < digits / 2; i++)
        out[i] = (unsigned char)((strchr(hex_digits, text[2 * i]) - hex_digits) << 4 |
                                 (strchr(hex_digits, text[2 * i + 1]) - hex_digits));
    *cursor = text + digits + 1;
    return digits / 2;
}

static void free_link(job_link *job)
{
    free(job->folder);
    free(job->record);
}

static vrl_status take_link(const char **cursor, job_chain *chain)
{
    unsigned char folder[PATH_MAX];
    unsigned char record[RECORD_BODY_BYTES];
    size_t folder_bytes = take_hex(cursor, ':', folder, sizeof folder);
    size_t record_bytes = folder_bytes ? take_hex(cursor, ',', record, sizeof record) : 0;
    if (memchr(folder, '\0', folder_bytes))
        return VRL_E_INVALID;
    job_link job = {0};
    vrl_status status = record_decode(record, record_bytes, &job.record);
    if (status != VRL_OK)
        return status;
    job.folder = strndup((const char *)folder, folder_bytes);
    if (job.folder && ARRAY_PUSH(chain, job))
        return VRL_OK;
    free_link(&job);
    return FAIL_HOST_OOM();
}

vrl_status job_chain_parse(const char *text, job_chain *out)
{
    *out = (job_chain){0};
    vrl_status status = VRL_OK;
    while (text && *text && status == VRL_OK)
        status = out->count < MAX_JOB_DEPTH ? take_link(&text, out) : VRL_E_INVALID;
    if (status == VRL_E_INVALID)
        return FAIL(status, JOB_VARIABLE " is damaged, or was set by a later version of vramlet");
    return status;
}

/* Completes *found, which is NULL if the job has no record, by the marks. */
static vrl_status consult_marks(const job_link *job, int folder_fd, lease_record **found)
{
    lease_name name = lease_name_of(job->record, false);
    mark_reader marks;
    vrl_status status = mark_reader_open(job->folder, folder_fd, &marks);
    if (status == VRL_OK && !*found && mark_exists(&marks, name.keys[0], name.rank.id)) {
        *found = lease_from_name(&name, -1);
        status = *found ? VRL_OK : FAIL_HOST_OOM();
    }
    if (*found)
        marks_add_use(&marks, *found);
    mark_reader_close(&marks);
    return *found ? VRL_OK : status;
}

vrl_status job_read_record(const job_link *job, lease_record **out)
{
    *out = NULL;
    int folder_fd = open(job->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0 && file_error_is_transient(errno))
        return FAIL_ERRNO("cannot open the job's ledger");
    lease_name name = lease_name_of(job->record, false);
    vrl_status status = folder_fd >= 0 ? scan_read_record(folder_fd, &name, out) : VRL_OK;
    if (status == VRL_OK && (!*out || (*out)->flags & LEASE_RESTORED))
        status = consult_marks(job, folder_fd, out);
    if (folder_fd >= 0)
        close(folder_fd);
    return status;
}

static bool is_alive(const job_link *job)
{
    lease_record *found;
    bool alive = job_read_record(job, &found) != VRL_OK || found;
    free(found);
    return alive;
}

vrl_status job_chain_load_live(const vrl_device *to_use, job_chain *out)
{
    const char *joined = vramlet_auto_job
                             ? vramlet_auto_job(to_use && !to_use->is_host ? to_use->uuid : NULL)
                             : NULL;
    vrl_status status = job_chain_parse(joined ? joined : secure_getenv(JOB_VARIABLE), out);
    size_t kept = 0;
    for (size_t i = 0; i < out->count; i++) {
        if (is_alive(&out->items[i]))
            out->items[kept++] = out->items[i];
        else
            free_link(&out->items[i]);
    }
    out->count = kept;
    return status;
}

void job_chain_free(job_chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        free_link(&chain->items[i]);
    free(chain->items);
    *chain = (job_chain){0};
}

static char *put_link(char *at, const char *folder, const lease_record *granted)
{
    unsigned char record[RECORD_BODY_BYTES];
    size_t record_bytes = record_encode(granted, record);
    return put_hex(put_hex(at, folder, strlen(folder), ':'), record, record_bytes, ',');
}

vrl_status job_chain_extend(const job_chain *chain, const char *folder, const lease_record *own,
                            char **out)
{
    *out = NULL;
    if (chain->count >= MAX_JOB_DEPTH)
        return FAIL(VRL_E_INVALID, "jobs nest at most %d deep", MAX_JOB_DEPTH);
    char *at = *out = malloc((chain->count + 1) * 2 * (PATH_MAX + RECORD_BODY_BYTES + 2));
    if (!at)
        return FAIL_HOST_OOM();
    for (size_t i = 0; i < chain->count; i++)
        at = put_link(at, chain->items[i].folder, chain->items[i].record);
    *put_link(at, folder, own) = '\0';
    return VRL_OK;
}

bool job_is_in_folder(const job_link *job, int folder_fd)
{
    struct stat theirs;
    struct stat ours;
    /* If the kernel cannot say, it is safer to stay within the job's budget. */
    if (stat(job->folder, &theirs) != 0 || fstat(folder_fd, &ours) != 0)
        return file_error_is_transient(errno);
    return file_is_same(&theirs, &ours);
}
