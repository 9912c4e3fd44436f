#include "ledger/record.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define MAGIC "VRML"
#define LENGTH_OFFSET 6
#define CHECKSUM_OFFSET 8
#define HEADER_BYTES 16
#define KEY_DIGITS 8
#define MAX_ID (UINT64_C(1) << 53)

/* The order of these tables is the format. */
static const size_t claim_words[] = {
    offsetof(claim, rank.id),
    offsetof(claim, rank.arrival_ns),
    offsetof(claim, flags),
    offsetof(claim, pid),
    offsetof(claim, keeper_pid),
    offsetof(claim, pid_namespace),
    offsetof(claim, lease_ns),
    offsetof(claim, expiry_ns),
    offsetof(claim, heartbeat_ns),
    offsetof(claim, first_since_ns),
    offsetof(claim, crowded_since_ns),
    offsetof(claim, start_unix_ns),
    offsetof(claim, expiry_unix_ns),
    offsetof(claim, need),
};

static const size_t card_sizes[] = {
    offsetof(claim_card, total_bytes),   offsetof(claim_card, capacity_bytes),
    offsetof(claim_card, quota_bytes),   offsetof(claim_card, budget_bytes),
    offsetof(claim_card, bid_bytes),     offsetof(claim_card, reported_bytes),
    offsetof(claim_card, outside_bytes),
};

static const size_t elastic_sizes[] = {offsetof(claim, floor_bytes), offsetof(claim, ceiling_bytes),
                                       offsetof(claim, step_bytes)};

static const size_t parking_words[] = {offsetof(claim, idle_since_ns),
                                       offsetof(claim, park_after_ns), offsetof(claim, hindrance)};

static const size_t parking_sizes[] = {offsetof(claim_card, movable_bytes),
                                       offsetof(claim_card, parked_bytes)};

_Static_assert(HEADER_BYTES + 1 + 4 +
                       8 * (COUNT_OF(claim_words) + COUNT_OF(elastic_sizes) + 1 +
                            COUNT_OF(parking_words)) +
                       1 + VRL_MAX_TASK_BYTES +
                       MAX_CARDS * (DEVICE_UUID_BYTES + 8 +
                                    8 * (COUNT_OF(card_sizes) + COUNT_OF(parking_sizes))) <=
                   RECORD_BODY_BYTES,
               "the largest claim fits the body");

const char *record_name_format(const claim_name *name, char out[RECORD_NAME_BYTES])
{
    snprintf(out, RECORD_NAME_BYTES, "%s%" PRIu64 ".%" PRId32 ".%" PRIu64 ".%" PRIu64 ".",
             name->is_waiter ? RECORD_WAITER_PREFIX : RECORD_HOLDER_PREFIX, name->rank.id,
             name->rank.priority, name->rank.arrival_ns, name->bytes);
    for (unsigned i = 0; i < name->count; i++)
        text_append(out, RECORD_NAME_BYTES, "%08" PRIx32, name->keys[i]);
    return out;
}

const char *record_side_name(const char *prefix, vrl_lease_id id, char out[RECORD_NAME_BYTES])
{
    snprintf(out, RECORD_NAME_BYTES, "%s%" PRIu64, prefix, id);
    return out;
}

bool record_name_starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool record_parse_field(const char **cursor, uint64_t highest, uint64_t *out)
{
    const char *at = *cursor;
    if (at[0] == '.' || (at[0] == '0' && at[1] != '.'))
        return false;
    uint64_t value = 0;
    for (; *at >= '0' && *at <= '9'; at++)
        value = add_or_max(mul_or_max(value, 10), (uint64_t)(*at - '0'));
    *out = value;
    *cursor = at + 1;
    return *at == '.' && value <= highest;
}

bool record_parse_keys(const char *text, claim_name *out)
{
    size_t length = strspn(text, "0123456789abcdef");
    if (text[length] || length == 0 || length % KEY_DIGITS || length / KEY_DIGITS > MAX_CARDS)
        return false;
    out->count = (unsigned)(length / KEY_DIGITS);
    uint32_t key = 0;
    for (size_t i = 0; i < length; i++) {
        uint32_t digit = (uint32_t)(text[i] <= '9' ? text[i] - '0' : text[i] - 'a' + 10);
        key = key << 4 | digit; /* the digits of the key before fall off the top */
        out->keys[i / KEY_DIGITS] = key;
    }
    return true;
}

bool record_name_parse(const char *text, claim_name *out)
{
    bool is_waiter = record_name_starts(text, RECORD_WAITER_PREFIX);
    if (!is_waiter && !record_name_starts(text, RECORD_HOLDER_PREFIX))
        return false;
    out->is_waiter = is_waiter;
    text = strchr(text, '.') + 1;
    if (!record_parse_field(&text, MAX_ID, &out->rank.id))
        return false;
    bool is_negative = *text == '-';
    text += is_negative;
    uint64_t magnitude;
    if (!record_parse_field(&text, VRL_MAX_PRIORITY, &magnitude) || (is_negative && magnitude == 0))
        return false;
    out->rank.priority = is_negative ? -(int32_t)magnitude : (int32_t)magnitude;
    return record_parse_field(&text, INT64_MAX, &out->rank.arrival_ns) &&
           record_parse_field(&text, VRL_MAX_BYTES, &out->bytes) && record_parse_keys(text, out);
}

static unsigned char *put_number(unsigned char *at, uint64_t value, size_t bytes)
{
    value = htole64(value);
    return mempcpy(at, &value, bytes);
}

static unsigned char *put_text(unsigned char *at, const char *text)
{
    size_t length = strlen(text);
    return mempcpy(put_number(at, length, 1), text, length);
}

static uint64_t word_at(const void *base, size_t offset)
{
    uint64_t value;
    memcpy(&value, (const char *)base + offset, sizeof value);
    return value;
}

static uint64_t checksum(const unsigned char *record, size_t length)
{
    return hash_bytes(record + HEADER_BYTES, length - HEADER_BYTES, FORMAT_VERSION);
}

size_t record_encode(const claim *self, unsigned char out[RECORD_BODY_BYTES])
{
    unsigned char *at = put_number(out + HEADER_BYTES, self->count, 1);
    at = put_number(at, (uint32_t)self->rank.priority, 4);
    for (size_t i = 0; i < COUNT_OF(claim_words); i++)
        at = put_number(at, word_at(self, claim_words[i]), 8);
    at = put_text(at, self->task);
    for (const claim_card *card = self->cards; card < self->cards + self->count; card++) {
        at = put_number(put_text(at, card->uuid), card->parent_id, 8);
        for (size_t i = 0; i < COUNT_OF(card_sizes); i++)
            at = put_number(at, word_at(card, card_sizes[i]), 8);
    }
    if (self->flags & (CLAIM_ELASTIC | CLAIM_RANGED)) {
        for (size_t i = 0; i < COUNT_OF(elastic_sizes); i++)
            at = put_number(at, word_at(self, elastic_sizes[i]), 8);
        at = put_number(at, self->asked_since_ns, 8);
    }
    if (self->flags & CLAIM_PARKABLE) {
        for (size_t i = 0; i < COUNT_OF(parking_words); i++)
            at = put_number(at, word_at(self, parking_words[i]), 8);
        for (const claim_card *card = self->cards; card < self->cards + self->count; card++)
            for (size_t i = 0; i < COUNT_OF(parking_sizes); i++)
                at = put_number(at, word_at(card, parking_sizes[i]), 8);
    }
    size_t length = (size_t)(at - out);
    put_number(mempcpy(out, MAGIC, strlen(MAGIC)), FORMAT_VERSION, 2);
    put_number(out + LENGTH_OFFSET, length, 2);
    put_number(out + CHECKSUM_OFFSET, checksum(out, length), 8);
    return length;
}

/* Reading past the end gives zeros and clears `is_whole`. */
typedef struct reader {
    const unsigned char *at;
    const unsigned char *end;
    bool is_whole;
} reader;

static void take_bytes(reader *in, void *out, size_t bytes)
{
    in->is_whole &= bytes <= (size_t)(in->end - in->at);
    if (in->is_whole) {
        memcpy(out, in->at, bytes);
        in->at += bytes;
    }
}

static uint64_t take_number(reader *in, size_t bytes)
{
    uint64_t value = 0;
    take_bytes(in, &value, bytes);
    return le64toh(value);
}

static void take_word(reader *in, uint64_t highest, void *base, size_t offset)
{
    uint64_t value = take_number(in, 8);
    in->is_whole &= value <= highest;
    memcpy((char *)base + offset, &value, sizeof value);
}

/* `out` is already zeroed. */
static void take_text(reader *in, char *out, size_t out_bytes)
{
    size_t length = take_number(in, 1);
    in->is_whole &= length < out_bytes;
    take_bytes(in, out, length);
    in->is_whole &= strlen(out) == length;
}

static void take_claim(reader *in, claim *self)
{
    self->rank.priority = (int32_t)take_number(in, 4);
    for (size_t i = 0; i < COUNT_OF(claim_words); i++)
        take_word(in, INT64_MAX, self, claim_words[i]);
    take_text(in, self->task, sizeof self->task);
    for (claim_card *card = self->cards; card < self->cards + self->count; card++) {
        take_text(in, card->uuid, sizeof card->uuid);
        take_word(in, MAX_ID, card, offsetof(claim_card, parent_id));
        for (size_t i = 0; i < COUNT_OF(card_sizes); i++)
            take_word(in, VRL_MAX_BYTES, card, card_sizes[i]);
        card->key = card_key(card->uuid, card->parent_id);
    }
    if (self->flags & (CLAIM_ELASTIC | CLAIM_RANGED)) {
        for (size_t i = 0; i < COUNT_OF(elastic_sizes); i++)
            take_word(in, VRL_MAX_BYTES, self, elastic_sizes[i]);
        take_word(in, INT64_MAX, self, offsetof(claim, asked_since_ns));
    }
    if (self->flags & CLAIM_PARKABLE) {
        for (size_t i = 0; i < COUNT_OF(parking_words); i++)
            take_word(in, INT64_MAX, self, parking_words[i]);
        for (claim_card *card = self->cards; card < self->cards + self->count; card++)
            for (size_t i = 0; i < COUNT_OF(parking_sizes); i++)
                take_word(in, VRL_MAX_BYTES, card, parking_sizes[i]);
    }
    in->is_whole &= self->rank.id <= MAX_ID && self->rank.priority >= -VRL_MAX_PRIORITY &&
                    self->rank.priority <= VRL_MAX_PRIORITY;
    in->is_whole &=
        self->need >= 1 && self->need <= self->count && self->floor_bytes <= self->ceiling_bytes;
}

vrl_status record_decode(const unsigned char *bytes, size_t length, claim **out)
{
    *out = NULL;
    if (length < HEADER_BYTES || memcmp(bytes, MAGIC, strlen(MAGIC)) != 0)
        return VRL_E_INVALID;
    reader in = {.at = bytes + strlen(MAGIC), .end = bytes + length, .is_whole = true};
    uint64_t version = take_number(&in, 2);
    uint64_t stated = take_number(&in, 2);
    if (version != FORMAT_VERSION || stated < HEADER_BYTES || stated > length ||
        take_number(&in, 8) != checksum(bytes, stated))
        return VRL_E_INVALID;

    in.end = bytes + stated;
    unsigned count = (unsigned)take_number(&in, 1);
    if (count == 0 || count > MAX_CARDS)
        return VRL_E_INVALID;
    claim *self = claim_new(count);
    if (!self)
        return FAIL_HOST_OOM();
    take_claim(&in, self);
    if (!in.is_whole) {
        free(self);
        return VRL_E_INVALID;
    }
    *out = self;
    return VRL_OK;
}

static bool is_named(const claim *self, const claim_name *name)
{
    bool same = rank_compare(&self->rank, &name->rank) == 0 && self->count == name->count;
    for (unsigned i = 0; same && i < self->count; i++)
        same = self->cards[i].key == name->keys[i];
    return same;
}

vrl_status record_read(int fd, const claim_name *name, claim **out)
{
    unsigned char bytes[RECORD_BODY_BYTES];
    vrl_status status = VRL_E_INVALID;
    /* A read that overlaps the keeper's write can see parts of both versions. */
    for (int attempt = 0; attempt < 3 && status == VRL_E_INVALID; attempt++) {
        ssize_t length = pread(fd, bytes, sizeof bytes, 0);
        status = record_decode(bytes, length > 0 ? (size_t)length : 0, out);
    }
    if (status == VRL_OK && !is_named(*out, name)) {
        free(*out);
        *out = NULL;
        return VRL_E_INVALID;
    }
    return status;
}

/* A value and its hash, so that a garbled file reads as 0. */
static uint64_t read_checked(int fd, off_t offset)
{
    uint64_t words[2];
    if (pread(fd, words, sizeof words, offset) != (ssize_t)sizeof words)
        return 0;
    return le64toh(words[1]) == hash_bytes(words, 8, FORMAT_VERSION) ? le64toh(words[0]) : 0;
}

static bool write_checked(int fd, off_t offset, uint64_t value)
{
    uint64_t words[2] = {htole64(value)};
    words[1] = htole64(hash_bytes(words, 8, FORMAT_VERSION));
    return pwrite(fd, words, sizeof words, offset) == (ssize_t)sizeof words;
}

record_mail record_read_mail(int fd)
{
    uint64_t mail = read_checked(fd, RECORD_MAILBOX_OFFSET);
    return mail <= MAIL_CANCEL_SEEN ? (record_mail)mail : MAIL_NONE;
}

bool record_write_mail(int fd, record_mail mail)
{
    return write_checked(fd, RECORD_MAILBOX_OFFSET, mail);
}

static off_t peak_offset(unsigned card)
{
    return RECORD_PEAKS_OFFSET + 16 * (off_t)card;
}

uint64_t record_read_peak(int fd, unsigned card)
{
    return read_checked(fd, peak_offset(card));
}

void record_raise_peak(int fd, unsigned card, uint64_t bytes)
{
    if (bytes > record_read_peak(fd, card))
        write_checked(fd, peak_offset(card), bytes);
}
