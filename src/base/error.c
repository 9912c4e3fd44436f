#include "base/error.h"

#include "base/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[ERROR_MESSAGE_BYTES];
static _Thread_local const void *attached;

const char *vrl_version(void)
{
    return VRL_VERSION;
}

const char *vrl_status_name(vrl_status status)
{
    switch (status) {
    case VRL_OK:
        return "success";
    case VRL_E_INVALID:
        return "invalid argument";
    case VRL_E_HOST_OOM:
        return "out of host memory";
    case VRL_E_DEVICE_OOM:
        return "out of device memory";
    case VRL_E_NO_DEVICE:
        return "no such device";
    case VRL_E_DRIVER:
        return "driver error";
    case VRL_E_SYSTEM:
        return "system error";
    case VRL_E_UNSUPPORTED:
        return "not supported";
    case VRL_E_NO_ROOM:
        return "insufficient memory";
    case VRL_E_QUOTA:
        return "over quota";
    case VRL_E_QUEUED:
        return "others are ahead";
    case VRL_E_TIMEOUT:
        return "timed out";
    case VRL_E_CANCELLED:
        return "cancelled";
    case VRL_E_NOT_FOUND:
        return "not found";
    case VRL_E_PERMISSION:
        return "not permitted";
    case VRL_E_BUSY:
        return "busy";
    }
    return "unknown status";
}

const char *vrl_error_message(void)
{
    return message;
}

void error_save(char out[ERROR_MESSAGE_BYTES])
{
    text_copy(out, ERROR_MESSAGE_BYTES, message);
}

void error_restore(const char saved[ERROR_MESSAGE_BYTES])
{
    text_copy(message, sizeof message, saved);
}

__attribute__((format(printf, 2, 0))) static void compose(bool with_errno, const char *format,
                                                          va_list arguments)
{
    int code = errno;
    char raw[ERROR_MESSAGE_BYTES];
    char scratch[128];
    vsnprintf(raw, sizeof raw, format, arguments);
    if (with_errno)
        text_append(raw, sizeof raw, ": %s", strerror_r(code, scratch, sizeof scratch));
    text_for_terminal(raw, message, sizeof message);
    attached = NULL;
    errno = code;
}

void error_set(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(false, format, arguments);
    va_end(arguments);
}

void error_set_errno(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(true, format, arguments);
    va_end(arguments);
}

void error_attach(const void *detail)
{
    attached = detail;
}

const void *error_detail(void)
{
    return attached;
}
