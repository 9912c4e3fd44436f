/* Records in a row, as a folder's holders and waiters. Another user can write any of them, and no
 * such set may crash a reader or get a lease past the capacity. */
#include "fuzz.h"

#include "ledger/lease/refusal.h"
#include "ledger/lease/wait_order.h"
#include "ledger/report/listing.h"
#include "ledger/store/record.h"

#define MOST_RECORDS 8
#define NOW_NS (1000 * SECOND)
#define CAPACITY_BYTES (10 * GIB)

static int by_rank(const void *a, const void *b)
{
    return rank_compare(&(*(lease_record *const *)a)->rank, &(*(lease_record *const *)b)->rank);
}

static size_t decode_all(const char *input, size_t bytes, lease_record *out[MOST_RECORDS])
{
    unsigned char *records = (unsigned char *)copy_of(input, bytes);
    size_t count = 0;
    for (size_t at = 0, length;
         count < MOST_RECORDS && (length = seal_record(records + at, bytes - at)); at += length)
        count += record_decode(records + at, length, &out[count]) == VRL_OK;
    free(records);
    qsort(out, count, sizeof(lease_record *), by_rank);
    return count;
}

/* An odd PID makes it a waiter, and the owner's PID stands for the file's owner. */
static void add_record(scan *records, lease_record *each)
{
    each->uid = (int64_t)(each->owner_pid % 2);
    for (unsigned i = 0; each->pid % 2 && i < each->count; i++) {
        each->cards[i].want_bytes = each->cards[i].charge_bytes;
        each->cards[i].charge_bytes = 0;
    }
    if (each->pid % 2)
        CHECK(ARRAY_PUSH(&records->waiters, (queue_entry){lease_name_of(each, true), each, true}));
    else
        CHECK(ARRAY_PUSH(&records->holders, each));
}

static void check_listing(ledger_reading *view, bool of_waiters)
{
    vrl_listing *listing;
    CHECK(listing_make(view, view->ledger->cards[0].key, of_waiters, &listing) == VRL_OK);
    for (size_t i = 0; i < vrl_listing_count(listing); i++) {
        const vrl_reservation *row = vrl_listing_at(listing, i);
        bool may_be_paused = !of_waiters && row->flags & VRL_RESERVATION_NO_SIZE;
        CHECK(may_be_paused || (row->state == VRL_LEASE_WAITING) == of_waiters);
        CHECK(row->id <= UINT64_C(1) << 53);
        CHECK(row->target_bytes <= row->ceiling_bytes);
        CHECK(row->budget_bytes <= VRL_MAX_BYTES && row->held_bytes <= VRL_MAX_BYTES);
    }
    vrl_listing_free(listing);
}

static void check_newcomer(ledger_reading *view, gives_way way)
{
    lease_record *request = lease_new(1);
    CHECK(request);
    *request = (lease_record){
        .rank = {0, NOW_NS, (UINT64_C(1) << 53) + 1}, .gives_way = way, .need = 1, .count = 1};
    request->cards[0] = view->ledger->cards[0];
    request->cards[0].min_bytes = request->cards[0].max_bytes = request->cards[0].want_bytes =
        2 * GIB;
    policy_snapshot in = reading_snapshot(view);
    in.request = request;
    lease_plan planned;
    CHECK(policy_plan(&in, &planned) == VRL_OK);
    if (planned.request->answer.is_ready) {
        CHECK(reading_usage(view, 0).reserved_bytes + 2 * GIB <= CAPACITY_BYTES);
    } else {
        char words[EXPLANATION_BYTES];
        explain(view, request, &planned.request->answer, false, words);
        CHECK(*words && is_printable(words));
        wait_order_find(&view->scan, request);
    }
    plan_free(&planned);
    free(request);
}

void fuzz(const char *input, size_t bytes)
{
    vrl_ledger ledger = {.settings = settings_default(),
                         .count = 1,
                         .cards = {{.uuid = "card",
                                    .key = card_key("card", 0),
                                    .total_bytes = CAPACITY_BYTES,
                                    .capacity_bytes = CAPACITY_BYTES,
                                    .quota_bytes = CAPACITY_BYTES}}};
    ledger_reading view = reading_make(&ledger);
    view.scan = (scan){.folder_fd = -1, .now_ns = NOW_NS};
    lease_record *records[MOST_RECORDS];
    size_t count = decode_all(input, bytes, records);
    for (size_t i = 0; i < count; i++)
        add_record(&view.scan, records[i]);
    leases_set_implied(view.scan.holders.items, view.scan.holders.count, NOW_NS);
    check_listing(&view, false);
    check_listing(&view, true);
    check_newcomer(&view, GIVES_WAY_NEVER);
    check_newcomer(&view, GIVES_WAY_WHEN_IDLE);
    reading_free(&view);
}
