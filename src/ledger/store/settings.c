#include "ledger/store/settings.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/lines.h"
#include "base/text.h"
#include "base/units.h"

#include <vramlet/ledger.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_PATH "/etc/vramlet.conf"
#define MAX_FILE_BYTES (64 * KIB)
#define FORMAT_VERSION 1
#define SHORTEST_TURN_NS (200 * MILLISECOND)
#define COMMENT_MARKS "#;\x1a"

settings settings_default(void)
{
    return (settings){.quota_ppm = WHOLE_PPM,
                      .patience_ns = 10 * MINUTE,
                      .idle_ns = SECOND,
                      .max_priority = VRL_MAX_PRIORITY,
                      .swap_limit_bytes = SWAP_LIMIT_DEFAULT};
}

static vrl_status check_version(const char *value)
{
    int64_t version;
    if (integer_parse(value, 1, FORMAT_VERSION, &version) == VRL_OK)
        return VRL_OK;
    return FAIL(VRL_E_INVALID, "vramlet %s reads version %d, not \"%.64s\"", VRL_VERSION,
                FORMAT_VERSION, value);
}

/* Each job has a working folder and a home of its own, so a path may depend on neither. */
static vrl_status parse_folder(const char *value, char out[PATH_MAX])
{
    if (value[0] != '/')
        return FAIL(VRL_E_INVALID, "\"%.64s\" is not a full path, which starts with /", value);
    if (strlen(value) >= PATH_MAX)
        return FAIL(VRL_E_INVALID, "a path has at most %d bytes", PATH_MAX - 1);
    memset(out, 0, PATH_MAX);
    text_copy(out, PATH_MAX, value);
    return VRL_OK;
}

/* Only 0 needs no unit. */
static vrl_status parse_limit(const char *value, uint64_t *out_bytes)
{
    return vrl_size_parse(strcmp(value, "0") == 0 ? "0B" : value, 0, out_bytes);
}

static vrl_status parse_time(const char *value, uint64_t least_ns, uint64_t *out_ns)
{
    vrl_status status = vrl_duration_parse(value, out_ns);
    return status == VRL_OK && *out_ns < least_ns
               ? FAIL(VRL_E_INVALID, "it must be at least %s", DURATION_TEXT(least_ns))
               : status;
}

static vrl_status apply(const char *key, const char *value, settings *out)
{
    if (strcasecmp(key, "reserve_factor") == 0)
        return share_parse(value, &out->reserve_ppm);
    if (strcasecmp(key, "user_quota") == 0)
        return share_parse(value, &out->quota_ppm);
    if (strcasecmp(key, "patience") == 0)
        return vrl_duration_parse(value, &out->patience_ns);
    if (strcasecmp(key, "idle_time") == 0)
        return parse_time(value, SHORTEST_IDLE_NS, &out->idle_ns);
    if (strcasecmp(key, "turn") == 0)
        return parse_time(value, SHORTEST_TURN_NS, &out->turn_ns);
    if (strcasecmp(key, "max_priority") == 0)
        return integer_parse(value, 0, VRL_MAX_PRIORITY, &out->max_priority);
    if (strcasecmp(key, "swap_dir") == 0)
        return parse_folder(value, out->swap_dir);
    if (strcasecmp(key, "swap_limit") == 0)
        return parse_limit(value, &out->swap_limit_bytes);
    if (strcasecmp(key, "version") == 0)
        return check_version(value);
    return FAIL(VRL_E_INVALID, "no such setting; there are reserve_factor, patience, user_quota, "
                               "max_priority, idle_time, turn, swap_dir and swap_limit");
}

static char *unquote(char *value)
{
    size_t length = strlen(value);
    if (length < 2 || (value[0] != '"' && value[0] != '\'') || value[length - 1] != value[0])
        return value;
    value[length - 1] = '\0';
    return value + 1;
}

/* A path may hold a comment's mark. It does in quotes, and with no blank before the mark it might.
 */
static vrl_status cut_comment(char *line)
{
    size_t end = strcspn(line, "=" COMMENT_MARKS);
    if (line[end] == '=') {
        const char *value = text_skip_blanks(line + end + 1);
        const char *closing = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
        end = (size_t)((closing ? closing : value) - line);
        end += strcspn(line + end, COMMENT_MARKS);
        if (*value == '/' && !strchr(" \t", line[end - 1]) &&
            line[end + strspn(line + end, COMMENT_MARKS " \t")])
            return FAIL(VRL_E_INVALID,
                        "put a path with \"%c\" in quotes, or a blank before a comment", line[end]);
    }
    line[end] = '\0';
    return VRL_OK;
}

static vrl_status parse_line(char *line, settings *out)
{
    if (cut_comment(line) != VRL_OK)
        return VRL_E_INVALID;
    char *value = text_trim(line);
    if (!*value)
        return VRL_OK;
    const char *key = text_trim(strsep(&value, "="));
    if (!value)
        return FAIL(VRL_E_INVALID, "\"%.64s\" is not of the form key = value", key);
    vrl_status status = apply(key, unquote(text_trim(value)), out);
    return status == VRL_OK ? VRL_OK : FAIL(status, "%.64s: %s", key, vrl_error_message());
}

vrl_status settings_parse(char *text, size_t length, settings *out)
{
    *out = settings_default();
    if (length == 0) /* fmemopen() may refuse an empty buffer */
        return VRL_OK;
    size_t max_bytes = 2 * length; /* UTF-16 grows by up to half as UTF-8 */
    line_reader lines = {fmemopen(text, length, "r"), malloc(max_bytes + 1),
                         .max_bytes = max_bytes};
    vrl_status status = lines.file && lines.line ? VRL_OK : FAIL_HOST_OOM();
    while (status == VRL_OK && !lines.is_at_end) {
        status = line_read(&lines);
        if (status == VRL_OK)
            status = parse_line(lines.line, out);
        if (status != VRL_OK)
            error_set("line %u: %s", lines.number, vrl_error_message());
    }
    line_reader_close(&lines);
    free(lines.line);
    if (lines.file)
        fclose(lines.file);
    return status;
}

static vrl_status read_file(const char *path, bool is_required, char *text, settings *out)
{
    ssize_t length = file_read_text(path, text, MAX_FILE_BYTES + 2);
    if (length < 0 && errno == ENOENT && !is_required)
        return VRL_OK;
    if (length < 0)
        return FAIL_ERRNO("cannot read the settings file %.400s", path);
    if ((size_t)length > MAX_FILE_BYTES)
        return FAIL(VRL_E_INVALID, "%.400s: a settings file is at most 64 KiB", path);
    vrl_status status = settings_parse(text, (size_t)length, out);
    return status == VRL_OK ? VRL_OK : FAIL(status, "%.400s: %s", path, vrl_error_message());
}

vrl_status settings_load(settings *out)
{
    *out = settings_default();
    const char *named = secure_getenv("VRAMLET_CONFIG");
    bool is_named = named && *named;
    char *text = malloc(MAX_FILE_BYTES + 2);
    if (!text)
        return FAIL_HOST_OOM();
    vrl_status status = read_file(is_named ? named : DEFAULT_PATH, is_named, text, out);
    free(text);
    return status;
}
