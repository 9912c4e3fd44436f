#include "serve/change_body.h"

#include "shrink.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

#define MAX_TIMEOUT_NS MINUTE
/* Enough for a cancelled job that has to be killed. */
#define ACTION_TIMEOUT_NS (20 * SECOND)
#define MAX_ID ((UINT64_C(1) << 53) - 1)

static vrl_status fail_type(const char *name, const char *wanted, const json_t *value)
{
    static const char *const types[] = {[JSON_OBJECT] = "an object", [JSON_ARRAY] = "an array",
                                        [JSON_STRING] = "a string",  [JSON_INTEGER] = "a number",
                                        [JSON_REAL] = "a number",    [JSON_TRUE] = "true",
                                        [JSON_FALSE] = "false",      [JSON_NULL] = "null"};
    return FAIL(VRL_E_INVALID, "%s must be %s, not %s", name, wanted, types[json_typeof(value)]);
}

static vrl_status check_number(const char *name, const json_t *value, uint64_t lowest,
                               uint64_t highest)
{
    double number = json_number_value(value);
    if (!json_is_number(value))
        return fail_type(name, "a number", value);
    if (number < 0)
        return FAIL(VRL_E_INVALID, "%s is negative", name);
    if (number < (double)lowest || number > (double)highest)
        return FAIL(VRL_E_INVALID, "%s must be from %" PRIu64 " to %" PRIu64, name, lowest,
                    highest);
    return VRL_OK;
}

static vrl_status read_whole(const char *name, const json_t *value, uint64_t highest, uint64_t *out)
{
    vrl_status status = check_number(name, value, 0, highest);
    *out = status == VRL_OK ? (uint64_t)json_number_value(value) : 0;
    return status == VRL_OK && (double)*out != json_number_value(value)
               ? FAIL(VRL_E_INVALID, "%s must be a whole number", name)
               : status;
}

static vrl_status read_seconds(const char *name, const json_t *value, uint64_t lowest_ns,
                               uint64_t highest_ns, uint64_t *out_ns)
{
    vrl_status status = check_number(name, value, lowest_ns / SECOND, highest_ns / SECOND);
    if (status == VRL_OK)
        *out_ns = (uint64_t)(json_number_value(value) * (double)SECOND);
    return status;
}

static vrl_status read_gpu(const json_t *value, char out[DEVICE_UUID_BYTES])
{
    if (json_is_number(value)) {
        uint64_t index;
        vrl_status status = read_whole("gpu", value, 999, &index);
        text_append(out, DEVICE_UUID_BYTES, "%" PRIu64, index);
        return status;
    }
    if (!json_is_string(value))
        return fail_type("gpu", "a string or an index", value);
    if (json_string_length(value) == 0 || json_string_length(value) >= DEVICE_UUID_BYTES)
        return FAIL(VRL_E_INVALID, "gpu must be 1 to %d bytes long", DEVICE_UUID_BYTES - 1);
    text_copy(out, DEVICE_UUID_BYTES, json_string_value(value));
    return VRL_OK;
}

/* For each of them, null is the default. */
static vrl_status read_field(const char *name, const json_t *value, change_body *out)
{
    bool is_null = json_is_null(value);
    if (strcmp(name, "reserve_mib") == 0) {
        uint64_t mib = 0;
        vrl_status status = is_null ? VRL_OK : read_whole(name, value, VRL_MAX_BYTES / MIB, &mib);
        out->bytes = mib * MIB;
        return status;
    }
    if (strcmp(name, "gpu") == 0)
        return is_null ? VRL_OK : read_gpu(value, out->gpu);
    if (strcmp(name, "for_seconds") == 0)
        return is_null ? VRL_OK
                       : read_seconds(name, value, SECOND, MAX_DURATION_NS, &out->duration_ns);
    if (strcmp(name, "timeout_seconds") == 0)
        return is_null ? VRL_OK : read_seconds(name, value, 0, MAX_TIMEOUT_NS, &out->timeout_ns);
    return FAIL(VRL_E_INVALID,
                "\"%.64s\" is none of reserve_mib, gpu, for_seconds and timeout_seconds", name);
}

vrl_status change_body_read(const json_t *body, change_body *out)
{
    *out = (change_body){.timeout_ns = SHRINK_TIMEOUT_NS};
    if (!json_is_object(body))
        return fail_type("the body", "an object", body);
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)body, name, value)
    {
        vrl_status status = read_field(name, value, out);
        if (status != VRL_OK)
            return status;
    }
    if (!out->bytes) /* no holder has anything to give */
        out->timeout_ns = 0;
    return json_object_get(body, "reserve_mib")
               ? VRL_OK
               : FAIL(VRL_E_INVALID, "reserve_mib is missing: give MiB, or null for the default");
}

vrl_status action_body_read(const json_t *body, action_body *out)
{
    *out = (action_body){.timeout_ns = ACTION_TIMEOUT_NS};
    if (!json_is_object(body))
        return fail_type("the body", "an object", body);
    const json_t *id = json_object_get(body, "id");
    const json_t *timeout = json_object_get(body, "timeout_seconds");
    if (!id)
        return FAIL(VRL_E_INVALID, "id is missing: /v1/status has each job's");
    if (json_object_size(body) > (timeout ? 2U : 1U))
        return FAIL(VRL_E_INVALID, "the body may have only id and timeout_seconds");
    vrl_status status = read_whole("id", id, MAX_ID, &out->id);
    if (status == VRL_OK && timeout && !json_is_null(timeout))
        status = read_seconds("timeout_seconds", timeout, 0, MAX_TIMEOUT_NS, &out->timeout_ns);
    return status;
}
