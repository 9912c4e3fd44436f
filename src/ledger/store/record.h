/* How a record is stored: its file's name and bytes. docs/format.md describes format 1. */
#ifndef VRL_LEDGER_STORE_RECORD_H
#define VRL_LEDGER_STORE_RECORD_H

#include "ledger/policy/lease.h"

#define RECORD_NAME_BYTES 256
#define RECORD_HOLDER_PREFIX "lease."
#define RECORD_WAITER_PREFIX "wait."
#define RECORD_FIFO_PREFIX "bell."
#define RECORD_SOCKET_PREFIX "park."
#define RECORD_DRAFT_PREFIX "new."

/* The owner writes the body. The words after it have other writers, so they check themselves. */
#define RECORD_BODY_BYTES 3072
#define RECORD_MAILBOX_OFFSET RECORD_BODY_BYTES
#define RECORD_PEAKS_OFFSET (RECORD_MAILBOX_OFFSET + 16)
#define RECORD_GRACE_OFFSET (RECORD_PEAKS_OFFSET + 16 * MAX_CARDS)
#define RECORD_PRIORITY_OFFSET (RECORD_GRACE_OFFSET + 16)

/* Text that lasts to the end of the enclosing block. */
#define RECORD_NAME(name) record_name_format((name), (char[RECORD_NAME_BYTES]){0})
#define RECORD_FIFO_NAME(id)                                                                       \
    record_side_name(RECORD_FIFO_PREFIX, (id), (char[RECORD_NAME_BYTES]){0})
#define RECORD_SOCKET_NAME(id)                                                                     \
    record_side_name(RECORD_SOCKET_PREFIX, (id), (char[RECORD_NAME_BYTES]){0})

const char *record_name_format(const lease_name *name, char out[RECORD_NAME_BYTES]);
const char *record_side_name(const char *prefix, vrl_lease_id id, char out[RECORD_NAME_BYTES]);
bool record_name_parse(const char *text, lease_name *out);
bool record_name_starts(const char *text, const char *prefix);

/* Digits and a dot. Each number has one spelling, so a name can be made again from its parts. */
bool record_parse_field(const char **cursor, uint64_t highest, uint64_t *out);
/* The end of a name, into zeroed keys. */
bool record_parse_keys(const char *text, lease_name *out);

size_t record_encode(const lease_record *self, unsigned char out[RECORD_BODY_BYTES]);

/* VRL_E_INVALID, with no message: damaged, or of a later format. VRL_E_HOST_OOM. */
vrl_status record_decode(const unsigned char *bytes, size_t length, lease_record **out);

/* Reads and decodes, and also checks that it is the record that `name` says. */
vrl_status record_read(int fd, const lease_name *name, lease_record **out);

typedef enum record_mail {
    MAIL_NONE = 0,
    MAIL_CANCEL = 1,
    MAIL_CANCEL_SEEN = 2
} record_mail;

record_mail record_read_mail(int fd);
bool record_write_mail(int fd, record_mail mail);

/* How long a cancelled job has between SIGTERM and SIGKILL. It is written before the mail. */
uint64_t record_read_grace_ns(int fd, uint64_t default_ns);
bool record_write_grace(int fd, uint64_t grace_ns);

/* The priority that the record's owner is asked to take. */
int32_t record_read_priority(int fd, int32_t present);
bool record_write_priority(int fd, int32_t priority);

uint64_t record_read_peak(int fd, unsigned card);
void record_raise_peak(int fd, unsigned card, uint64_t bytes);

#endif
