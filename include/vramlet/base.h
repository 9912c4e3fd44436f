/* Statuses, error messages, sizes and durations.
 *
 * These hold for the whole library:
 * - It never exits, prints or installs a signal handler. Only vrl_copier_create() starts threads.
 * - A call that fails changes nothing, and leaves a message for vrl_error_message().
 * - A struct that starts with `struct_size` grows only at its end. Zero it and set that field to
 *   its sizeof; a zero in any other field means the default. */
#ifndef VRAMLET_BASE_H
#define VRAMLET_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VRL_VERSION "0.1.0"

#define VRL_API __attribute__((visibility("default")))
#define VRL_NODISCARD __attribute__((warn_unused_result))

/* The largest size that any call accepts: 128 TiB. */
#define VRL_MAX_BYTES (UINT64_C(1) << 47)
/* Room for any text that vrl_size_format() writes. */
#define VRL_SIZE_TEXT_BYTES 24

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases add values. Treat one that you do not know as a failure. */
typedef enum vrl_status {
    VRL_OK = 0,
    VRL_E_INVALID = 1,     /* a bad argument or setting */
    VRL_E_HOST_OOM = 2,    /* the host ran out of memory, or may not pin more */
    VRL_E_DEVICE_OOM = 3,  /* the device ran out of memory */
    VRL_E_NO_DEVICE = 4,   /* there is no such device */
    VRL_E_DRIVER = 5,      /* the driver or NVML reported an error */
    VRL_E_SYSTEM = 6,      /* a system call failed */
    VRL_E_UNSUPPORTED = 7, /* this device or driver cannot do it */
    VRL_E_NO_ROOM = 8,     /* insufficient memory for a reservation */
    VRL_E_QUOTA = 9,       /* over the user's quota */
    VRL_E_QUEUED = 10,     /* it would fit, but the room is kept for an earlier waiter */
    VRL_E_TIMEOUT = 11,    /* no room came in time */
    VRL_E_CANCELLED = 12,  /* the wait was cancelled */
    VRL_E_NOT_FOUND = 13,  /* there is no such lease */
    VRL_E_PERMISSION = 14, /* this user may not do it */
    VRL_E_BUSY = 15        /* not while it is in use, or a graph is being captured */
} vrl_status;

/* The version of the loaded library, which may be newer than VRL_VERSION. A static string. */
VRL_API const char *vrl_version(void);

/* A few words for a status, such as "insufficient memory". A static string, never NULL. */
VRL_API const char *vrl_status_name(vrl_status status);

/* The cause of this thread's latest failure: one line of UTF-8 that is safe to print on a
 * terminal. Never NULL. Valid until this thread's next call into the library. */
VRL_API const char *vrl_error_message(void);

/* Reads a size such as "10G", "10GB", "10GiB", "10 gb", "1.5G" or "512M". Every unit is binary.
 * "50%" is a share of `whole_bytes`; pass 0 to refuse shares. Fractions of a byte are dropped.
 * Thread-safe. VRL_E_INVALID: no unit, a comma, negative, or above VRL_MAX_BYTES. */
VRL_API VRL_NODISCARD vrl_status vrl_size_parse(const char *text, uint64_t whole_bytes,
                                                uint64_t *out_bytes);

/* Writes a size for people, such as "1.5 GiB", and returns `text`. Thread-safe. */
VRL_API const char *vrl_size_format(uint64_t bytes, char text[VRL_SIZE_TEXT_BYTES]);

/* Reads a duration such as "500ms", "90s", "10m", "1.5h", "1h30m" or "2d". A bare number is
 * seconds. Thread-safe. VRL_E_INVALID: an unknown unit, negative, or above 100 years. */
VRL_API VRL_NODISCARD vrl_status vrl_duration_parse(const char *text, uint64_t *out_ns);

#ifdef __cplusplus
}
#endif
#endif
