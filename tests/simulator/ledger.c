/* The jobs' records, as the policy gets them. */
#include "simulator.h"

#include <stdlib.h>

static lease_record *first_request(history *self, const job_script *script)
{
    lease_record *request = lease_new(MOST_CARDS);
    if (!request)
        abort();
    *request = (lease_record){.rank = {.priority = script->priority, .id = ++self->last_id},
                              .flags = LEASE_COUNTED | LEASE_WATCHES_DRIVER |
                                       (script->is_batch ? LEASE_BATCH : 0U) |
                                       (script->ending == NEVER_ENDS ? LEASE_SERVICE : 0U),
                              .gives_way = script->gives_way,
                              .expiry_ns = NEVER,
                              .need = script->need,
                              .step_bytes = script->step_bytes,
                              .uid = script->uid};
    for (uint32_t key = 0; key < self->card_count; key++)
        if (script->cards >> key & 1)
            request->cards[request->count++] = (lease_card){.key = key,
                                                            .total_bytes = TOTAL,
                                                            .capacity_bytes = CAPACITY,
                                                            .quota_bytes = self->quota_bytes,
                                                            .min_bytes = script->min_bytes,
                                                            .max_bytes = script->max_bytes,
                                                            .fixed_bytes = CONTEXT};
    return request;
}

lease_record *request_for(history *self, const job *who, uint64_t want_bytes, uint64_t arrival_ns)
{
    lease_record *request =
        who->lease ? lease_copy(who->lease, ALL_CARDS) : first_request(self, &who->script);
    if (!request)
        abort();
    request->flags |= who->lease ? LEASE_IS_HELD : 0;
    request->rank.arrival_ns = arrival_ns;
    request->heartbeat_ns = self->now_ns;
    request->first_since_ns = request->crowded_since_ns = 0;
    for (unsigned i = 0; i < request->count; i++) {
        request->cards[i].charge_bytes = 0;
        request->cards[i].want_bytes = want_bytes;
    }
    return request;
}

static int compare_holders(const void *a, const void *b)
{
    return rank_compare(&(*(lease_record *const *)a)->rank, &(*(lease_record *const *)b)->rank);
}

static int compare_waiters(const void *a, const void *b)
{
    return rank_compare(&((const queue_entry *)a)->name.rank, &((const queue_entry *)b)->name.rank);
}

/* As a scan does, it leaves out a waiter whose first charge is pending. Borrowing is not queued. */
static bool is_in_queue(const history *self, const job *who)
{
    if (!who->request || !who->lease)
        return who->request;
    if (job_takes_turns(who) && who->lease->idle_since_ns && leaves_out(self, HABIT_BLOCKED))
        return false;
    return who->request->flags & LEASE_IS_HELD
               ? !lease_shrinks(who->lease)
               : !lease_has_pending_charge(who->lease, self->now_ns);
}

void sighting_take(const history *self, const lease_record *request, bool skips_queue,
                   sighting *out)
{
    out->in = (policy_snapshot){.holders = out->holders,
                                .waiters = out->waiters,
                                .request = request,
                                .request_skips_queue = skips_queue,
                                .outside = self->outside,
                                .outside_count = self->card_count,
                                .keeps = &self->kept,
                                .keep_count = 1,
                                .now_ns = self->now_ns,
                                .patience_ns = self->patience_ns,
                                .rules_left_out = self->left_out};
    for (const job *each = self->jobs; each < self->jobs + self->job_count; each++) {
        if (each->lease)
            out->holders[out->in.holder_count++] = each->lease;
        if (is_in_queue(self, each))
            out->waiters[out->in.waiter_count++] =
                (queue_entry){lease_name_of(each->request, true), each->request, true};
        if (each->deferred)
            out->waiters[out->in.waiter_count++] =
                (queue_entry){lease_name_of(each->deferred, true), each->deferred, true};
    }
    qsort(out->holders, out->in.holder_count, sizeof(lease_record *), compare_holders);
    qsort(out->waiters, out->in.waiter_count, sizeof(queue_entry), compare_waiters);
    leases_set_implied(out->holders, out->in.holder_count, self->now_ns);
    if (policy_plan(&out->in, &out->plan) != VRL_OK)
        abort();
}

const plan_entry *sighting_find(const sighting *self, const lease_record *record)
{
    for (size_t i = 0; i < self->in.holder_count; i++)
        if (self->holders[i] == record)
            return &self->plan.holders[i];
    for (size_t i = 0; i < self->in.waiter_count; i++)
        if (self->waiters[i].record == record)
            return &self->plan.waiters[i];
    return NULL;
}
