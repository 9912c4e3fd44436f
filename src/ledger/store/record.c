#include "ledger/store/record.h"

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
#define EXTENSION_VERSION 4
#define MAGIC "VRML"
#define LENGTH_OFFSET 6
#define CHECKSUM_OFFSET 8
#define HEADER_BYTES 16
#define KEY_DIGITS 8
#define MAX_ID (UINT64_C(1) << 53)

/* The bits of the stored flags that say a lease's settings and state. */
enum {
    STORED_NO_LIMIT = 1U << 3,
    STORED_SHRINKS = 1U << 7,
    STORED_RANGE = 1U << 9,
    STORED_SWAPS = 1U << 10,
    STORED_SWAPPED = 1U << 11,
    STORED_BY_HAND = 1U << 12,
    STORED_WHEN_IDLE = 1U << 15,
    STORED_IN_TURNS = 1U << 17,
    STORED_SETTINGS = STORED_IN_TURNS | STORED_NO_LIMIT | STORED_SHRINKS | STORED_RANGE |
        STORED_SWAPS | STORED_SWAPPED | STORED_BY_HAND | STORED_WHEN_IDLE
};

/* The order of these tables is the format. */
static const size_t record_words[] = {
    offsetof(lease_record, rank.id),
    offsetof(lease_record, rank.arrival_ns),
    offsetof(lease_record, flags),
    offsetof(lease_record, pid),
    offsetof(lease_record, owner_pid),
    offsetof(lease_record, pid_namespace),
    offsetof(lease_record, lease_ns),
    offsetof(lease_record, expiry_ns),
    offsetof(lease_record, heartbeat_ns),
    offsetof(lease_record, first_since_ns),
    offsetof(lease_record, crowded_since_ns),
    offsetof(lease_record, start_unix_ns),
    offsetof(lease_record, expiry_unix_ns),
    offsetof(lease_record, need),
};

static const size_t card_sizes[] = {
    offsetof(lease_card, total_bytes),   offsetof(lease_card, capacity_bytes),
    offsetof(lease_card, quota_bytes),   offsetof(lease_card, charge_bytes),
    offsetof(lease_card, pending_bytes), offsetof(lease_card, reported_bytes),
    offsetof(lease_card, outside_bytes),
};

static const size_t swap_words[] = {offsetof(lease_record, idle_since_ns),
                                    offsetof(lease_record, retry_ns),
                                    offsetof(lease_record, hindrance)};

static const size_t swap_sizes[] = {offsetof(lease_card, movable_bytes),
                                    offsetof(lease_card, swapped_bytes)};

static const size_t extension_words[] = {offsetof(lease_record, granted_ns),
                                         offsetof(lease_record, queued_ns)};

/* The extension's version 2, for a lease that swaps. They are in MiB, so that 16 cards fit. */
#define MIB_FIELD_BYTES 3
#define MAX_MIB 0xffffffU
static const size_t host_sizes[] = {offsetof(lease_card, ram_bytes),
                                    offsetof(lease_card, disk_bytes),
                                    offsetof(lease_card, staying_bytes)};

/* The extension's version 3, for a lease that takes turns. */
static const size_t turn_words[] = {offsetof(lease_record, clock.switch_ns),
                                    offsetof(lease_record, clock.turn_ns),
                                    offsetof(lease_record, clock.woke_ns),
                                    offsetof(lease_record, clock.was_idle),
                                    offsetof(lease_record, clock.ticket_ns),
                                    offsetof(lease_record, clock.used_ns),
                                    offsetof(lease_record, clock.running_since_ns),
                                    offsetof(lease_record, clock.grew_ns),
                                    offsetof(lease_record, host_bytes),
                                    offsetof(lease_record, paused_ns),
                                    offsetof(lease_record, switching_ns),
                                    offsetof(lease_record, switch_count)};

/* The extension's version 4: the present priority, and the estimate. */
#define VERSION_4_BYTES (4 + 8)

#define RANGE_WORDS 4

_Static_assert(HEADER_BYTES + 1 + 4 + 1 + VRL_MAX_TASK_BYTES + 1 +
                       8 * (COUNT_OF(record_words) + RANGE_WORDS + COUNT_OF(swap_words) +
                            COUNT_OF(extension_words)) +
                       1 + VERSION_4_BYTES +
                       MAX_CARDS * (DEVICE_UUID_BYTES + 8 +
                                    8 * (COUNT_OF(card_sizes) + COUNT_OF(swap_sizes) + 1) +
                                    MIB_FIELD_BYTES * COUNT_OF(host_sizes)) <=
                   RECORD_BODY_BYTES,
               "the largest record fits the body");

/* Only leases of cards take turns, and their UUIDs leave the room for those words. */
#define CARD_UUID_BYTES sizeof "GPU-00000000-0000-0000-0000-000000000000"
_Static_assert(8 * COUNT_OF(turn_words) <= MAX_CARDS * (DEVICE_UUID_BYTES - CARD_UUID_BYTES),
               "so does the largest that takes turns");

const char *record_name_format(const lease_name *name, char out[RECORD_NAME_BYTES])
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

bool record_parse_keys(const char *text, lease_name *out)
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

bool record_name_parse(const char *text, lease_name *out)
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

static uint64_t stored_flags(const lease_record *self)
{
    static const unsigned ways[] = {[GIVES_WAY_BY_SHRINKING] = STORED_SHRINKS,
                                    [GIVES_WAY_BY_SWAPPING] = STORED_SWAPS,
                                    [GIVES_WAY_WHEN_IDLE] = STORED_SWAPS | STORED_WHEN_IDLE,
                                    [GIVES_WAY_IN_TURNS] =
                                        STORED_SWAPS | STORED_WHEN_IDLE | STORED_IN_TURNS};
    static const unsigned states[] = {[LEASE_SWAPPED] = STORED_SWAPPED,
                                      [LEASE_SWAPPED_BY_HAND] = STORED_SWAPPED | STORED_BY_HAND};
    return self->flags | ways[self->gives_way] | states[self->state] |
           (lease_is_range(self) ? STORED_RANGE : 0U) |
           (card_has_limit(&self->cards[0]) ? 0U : STORED_NO_LIMIT);
}

static unsigned char *put_words(unsigned char *at, const void *base, const size_t *offsets,
                                size_t count)
{
    for (size_t i = 0; i < count; i++)
        at = put_number(at, word_at(base, offsets[i]), 8);
    return at;
}

#define PUT_WORDS(at, base, offsets) put_words((at), (base), (offsets), COUNT_OF(offsets))

size_t record_encode(const lease_record *self, unsigned char out[RECORD_BODY_BYTES])
{
    const lease_card *end = self->cards + self->count;
    lease_record head = *self;
    head.flags = stored_flags(self);
    unsigned char *at = put_number(out + HEADER_BYTES, self->count, 1);
    at = put_number(at, (uint32_t)lease_named_rank(self).priority, 4);
    at = put_text(PUT_WORDS(at, &head, record_words), self->task);
    for (const lease_card *each = self->cards; each < end; each++) {
        lease_card card = *each;
        card.charge_bytes = max_u64(card.charge_bytes, card.want_bytes);
        at = PUT_WORDS(put_number(put_text(at, card.uuid), card.parent_id, 8), &card, card_sizes);
    }
    const uint64_t range[RANGE_WORDS] = {self->cards[0].min_bytes, self->cards[0].max_bytes,
                                         self->step_bytes, self->asked_since_ns};
    for (size_t i = 0; head.flags & (STORED_SHRINKS | STORED_RANGE) && i < RANGE_WORDS; i++)
        at = put_number(at, range[i], 8);
    if (lease_swaps(self)) {
        at = PUT_WORDS(at, self, swap_words);
        for (const lease_card *card = self->cards; card < end; card++)
            at = PUT_WORDS(at, card, swap_sizes);
    }
    at = PUT_WORDS(put_number(at, EXTENSION_VERSION, 1), self, extension_words);
    for (const lease_card *card = self->cards; card < end; card++)
        at = put_number(at, card->fixed_bytes, 8);
    if (lease_swaps(self)) {
        at = put_number(at, self->stays, 1);
        for (const lease_card *card = self->cards; card < end; card++)
            for (size_t i = 0; i < COUNT_OF(host_sizes); i++)
                at = put_number(at,
                                min_u64(round_up(word_at(card, host_sizes[i]), MIB) / MIB, MAX_MIB),
                                MIB_FIELD_BYTES);
    }
    if (lease_takes_turns(self))
        at = PUT_WORDS(at, self, turn_words);
    at = put_number(put_number(at, (uint32_t)self->rank.priority, 4), self->estimate_bytes, 8);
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

static uint64_t take_word(reader *in, uint64_t highest)
{
    uint64_t value = take_number(in, 8);
    in->is_whole &= value <= highest;
    return value;
}

static void take_words(reader *in, uint64_t highest, void *base, const size_t *offsets,
                       size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t value = take_word(in, highest);
        memcpy((char *)base + offsets[i], &value, sizeof value);
    }
}

#define TAKE_WORDS(in, highest, base, offsets)                                                     \
    take_words((in), (highest), (base), (offsets), COUNT_OF(offsets))

/* `out` is already zeroed. */
static void take_text(reader *in, char *out, size_t out_bytes)
{
    size_t length = take_number(in, 1);
    in->is_whole &= length < out_bytes;
    take_bytes(in, out, length);
    in->is_whole &= strlen(out) == length;
}

static void take_limits(reader *in, lease_record *self)
{
    bool has_range = self->flags & (STORED_SHRINKS | STORED_RANGE);
    uint64_t min_bytes = has_range ? take_word(in, VRL_MAX_BYTES) : 0;
    uint64_t max_bytes = has_range ? take_word(in, VRL_MAX_BYTES) : 0;
    self->step_bytes = has_range ? take_word(in, VRL_MAX_BYTES) : 0;
    self->asked_since_ns = has_range ? take_word(in, INT64_MAX) : 0;
    in->is_whole &= min_bytes <= max_bytes;
    for (lease_card *card = self->cards; card < self->cards + self->count; card++) {
        bool has_limit = !(self->flags & STORED_NO_LIMIT);
        card->min_bytes = has_range   ? min_bytes
                          : has_limit ? card->charge_bytes
                                      : card->capacity_bytes;
        card->max_bytes = has_range ? max_bytes : has_limit ? card->charge_bytes : NO_LIMIT;
        if (has_range && self->flags & STORED_IN_TURNS)
            card->max_bytes = max_u64(card->total_bytes, min_bytes);
        if (self->flags & LEASE_ON_DEMAND && card != self->cards)
            card->min_bytes = min_u64(card->min_bytes, ON_DEMAND_MIN_BYTES);
    }
}

static void take_settings(reader *in, lease_record *self)
{
    take_limits(in, self);
    if (self->flags & STORED_SWAPS) {
        TAKE_WORDS(in, INT64_MAX, self, swap_words);
        for (lease_card *card = self->cards; card < self->cards + self->count; card++)
            TAKE_WORDS(in, VRL_MAX_BYTES, card, swap_sizes);
        self->gives_way = self->flags & STORED_IN_TURNS    ? GIVES_WAY_IN_TURNS
                          : self->flags & STORED_WHEN_IDLE ? GIVES_WAY_WHEN_IDLE
                                                           : GIVES_WAY_BY_SWAPPING;
        if (self->flags & STORED_SWAPPED)
            self->state = self->flags & STORED_BY_HAND ? LEASE_SWAPPED_BY_HAND : LEASE_SWAPPED;
    } else if (self->flags & STORED_SHRINKS) {
        self->gives_way = GIVES_WAY_BY_SHRINKING;
    }
    self->flags &= ~(uint64_t)STORED_SETTINGS;
}

static bool is_priority(int32_t value)
{
    return value >= -VRL_MAX_PRIORITY && value <= VRL_MAX_PRIORITY;
}

static void take_host_sizes(reader *in, lease_record *self)
{
    self->stays = take_number(in, 1);
    for (lease_card *card = self->cards; card < self->cards + self->count; card++) {
        for (size_t i = 0; i < COUNT_OF(host_sizes); i++) {
            uint64_t bytes = take_number(in, MIB_FIELD_BYTES) * MIB;
            memcpy((char *)card + host_sizes[i], &bytes, sizeof bytes);
        }
    }
}

/* It may be missing. Later versions add to its end. */
static void take_extension(reader *in, lease_record *self)
{
    uint64_t version = in->at == in->end ? 0 : take_number(in, 1);
    for (lease_card *card = self->cards; card < self->cards + self->count; card++)
        card->ram_bytes = card->swapped_bytes;
    if (version < 1)
        return;
    TAKE_WORDS(in, INT64_MAX, self, extension_words);
    for (lease_card *card = self->cards; card < self->cards + self->count; card++)
        card->fixed_bytes = take_word(in, VRL_MAX_BYTES);
    if (version >= 2 && lease_swaps(self))
        take_host_sizes(in, self);
    if (version >= 3 && lease_takes_turns(self))
        TAKE_WORDS(in, INT64_MAX, self, turn_words);
    if (version < 4)
        return;
    int32_t priority = (int32_t)take_number(in, 4);
    self->estimate_bytes = take_word(in, VRL_MAX_BYTES);
    in->is_whole &= is_priority(priority);
    if (in->is_whole)
        lease_set_priority(self, priority);
}

static void take_record(reader *in, lease_record *self)
{
    self->rank.priority = (int32_t)take_number(in, 4);
    in->is_whole &= is_priority(self->rank.priority);
    TAKE_WORDS(in, INT64_MAX, self, record_words);
    take_text(in, self->task, sizeof self->task);
    for (lease_card *card = self->cards; card < self->cards + self->count; card++) {
        take_text(in, card->uuid, sizeof card->uuid);
        card->parent_id = take_word(in, MAX_ID);
        TAKE_WORDS(in, VRL_MAX_BYTES, card, card_sizes);
        card->key = card_key(card->uuid, card->parent_id);
    }
    take_settings(in, self);
    take_extension(in, self);
    for (unsigned i = 0; lease_takes_turns(self) && i < self->count; i++)
        in->is_whole &= strlen(self->cards[i].uuid) < CARD_UUID_BYTES;
    in->is_whole &= self->rank.id <= MAX_ID && self->need >= 1 && self->need <= self->count;
}

vrl_status record_decode(const unsigned char *bytes, size_t length, lease_record **out)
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
    lease_record *self = lease_new(count);
    if (!self)
        return FAIL_HOST_OOM();
    take_record(&in, self);
    if (!in.is_whole) {
        free(self);
        return VRL_E_INVALID;
    }
    *out = self;
    return VRL_OK;
}

static bool is_named(const lease_record *self, const lease_name *name)
{
    lease_rank named = lease_named_rank(self);
    bool same = rank_compare(&named, &name->rank) == 0 && self->count == name->count &&
                !(name->is_waiter && self->priority_change);
    for (unsigned i = 0; same && i < self->count; i++)
        same = self->cards[i].key == name->keys[i];
    return same;
}

vrl_status record_read(int fd, const lease_name *name, lease_record **out)
{
    unsigned char bytes[RECORD_BODY_BYTES];
    vrl_status status = VRL_E_INVALID;
    /* A read that overlaps the owner's write can see parts of both versions. */
    for (int attempt = 0; attempt < 3 && status == VRL_E_INVALID; attempt++) {
        ssize_t length = pread(fd, bytes, sizeof bytes, 0);
        status = record_decode(bytes, length > 0 ? (size_t)length : 0, out);
    }
    if (status == VRL_OK && !is_named(*out, name)) {
        free(*out);
        *out = NULL;
        return VRL_E_INVALID;
    }
    for (unsigned i = 0; status == VRL_OK && name->is_waiter && i < (*out)->count; i++) {
        (*out)->cards[i].want_bytes = (*out)->cards[i].charge_bytes;
        (*out)->cards[i].charge_bytes = 0;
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

/* A word of 0 says that none was given, so these are stored above it. */
uint64_t record_read_grace_ns(int fd, uint64_t default_ns)
{
    uint64_t word = read_checked(fd, RECORD_GRACE_OFFSET);
    return word ? min_u64(word - 1, MAX_DURATION_NS) : default_ns;
}

bool record_write_grace(int fd, uint64_t grace_ns)
{
    return write_checked(fd, RECORD_GRACE_OFFSET, grace_ns + 1);
}

int32_t record_read_priority(int fd, int32_t present)
{
    uint64_t word = read_checked(fd, RECORD_PRIORITY_OFFSET);
    return word && word <= 2 * VRL_MAX_PRIORITY + 1 ? (int32_t)word - VRL_MAX_PRIORITY - 1
                                                    : present;
}

bool record_write_priority(int fd, int32_t priority)
{
    return write_checked(fd, RECORD_PRIORITY_OFFSET, (uint64_t)priority + VRL_MAX_PRIORITY + 1);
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
