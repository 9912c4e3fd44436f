#include "serve/metrics.h"

#include "json.h"
#include "report.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LABEL_BYTES 129
#define NAME_KEPT_NS HOUR
#define OTHERS "(others)"

typedef struct family {
    const char *name;
    const char *field; /* of the report */
    const char *help;
} family;

static const family device_sizes[] = {
    {"total_bytes", "total_bytes", "The device's size."},
    {"capacity_bytes", "capacity_bytes", "The most that leases may add up to."},
    {"reserved_bytes", "reserved_bytes", "Each lease's budget, or its use if that is more."},
    {"available_bytes", "available_bytes", "The largest budget that would fit now."},
    {"free_bytes", "free_bytes", "Free by the driver."},
    {"outside_bytes", "outside_bytes", "In use but under no lease."},
    {"keep_free_bytes", "keep_free_bytes", "Kept free for programs outside the ledger."},
    {"deficit_bytes", "deficit_bytes", "Promised to leases, but taken by other programs."},
};

static const family task_sums[] = {
    {"leases", NULL, "How many leases have this user and task."},
    {"underused_leases", "underused", "Those that hold under half of their budget."},
    {"overdue_leases", "overdue", "Those that were asked to shrink, and have not answered."},
    {"budget_bytes", "budget_bytes", "What they were promised."},
    {"deficit_bytes", "deficit_bytes", "How much of that they may not get."},
    {"held_bytes", "held_bytes", "What they hold, where that is known."},
    {"live_bytes", "live_bytes", "What is in use in their allocators."},
    {"parked_bytes", "parked_bytes", "The host RAM that holds copies of their memory."},
    {"swapped_bytes", "swapped_bytes", "Their memory that is off the card."},
    {"disk_bytes", "disk_bytes", "The disk space that holds copies of their memory."},
    {"turn_leases", "has_turn", "Those with no size that run while another waits for its turn."},
    {"paused_leases", "paused", "Those with no size that are held up."},
    {"paused_seconds_total", "paused_ms", "How long those with no size have been held up."},
    {"switching_seconds_total", "switching_ms", "The part of that in which room was being made."},
    {"switches_total", "switches", "How often their memory has come back from the host."},
    {"cache_bytes", "cache_bytes", "The size of their caches."},
    {"cache_hits_total", "cache_hits", "Hits in their caches."},
    {"cache_misses_total", "cache_misses", "Misses in their caches."},
};

/* The leases that share a set of labels. */
typedef struct group {
    char labels[LABELS_BYTES];
    uint64_t sums[COUNT_OF(task_sums)];
    bool is_known[COUNT_OF(task_sums)];
} group;

typedef struct exposition {
    struct evbuffer *out;
    bool is_whole;
    const json_t *devices;
    size_t device_count;
    /* One for each named task, and then one for the others of each device. */
    group groups[MAX_NAMED_TASKS + MAX_WATCHED_DEVICES];
} exposition;

/* The value is also made safe for a terminal, where people read this with curl. */
static void add_label(char labels[LABELS_BYTES], const char *name, const char *value)
{
    char safe[LABEL_BYTES];
    char quoted[2 * LABEL_BYTES];
    char *end = quoted;
    for (const char *at = text_for_terminal(value, safe, sizeof safe); *at; at++) {
        if (*at == '"' || *at == '\\')
            *end++ = '\\';
        *end++ = *at;
    }
    *end = '\0';
    text_append(labels, LABELS_BYTES, "%s%s=\"%s\"", *labels ? "," : "", name, quoted);
}

static void label_task(char out[LABELS_BYTES], const json_t *device, const char *user,
                       const char *task)
{
    *out = '\0';
    add_label(out, "gpu", text_of(device, "uuid"));
    add_label(out, "user", user);
    add_label(out, "task", task);
}

/* MAX_NAMED_TASKS if it has no name, and none is free. */
static size_t find_name(metrics *self, const char *labels, uint64_t now_ns)
{
    size_t found = MAX_NAMED_TASKS;
    for (size_t i = MAX_NAMED_TASKS; i-- > 0;) {
        const struct named_task *each = &self->named[i];
        if (strcmp(each->labels, labels) == 0) {
            found = i;
            break;
        }
        if (!each->seen_ns || now_ns - each->seen_ns > NAME_KEPT_NS)
            found = i;
    }
    if (found < MAX_NAMED_TASKS) {
        text_copy(self->named[found].labels, LABELS_BYTES, labels);
        self->named[found].seen_ns = now_ns;
    }
    return found;
}

static void add_to_group(group *self, const char *labels, const json_t *lease)
{
    text_copy(self->labels, sizeof self->labels, labels);
    for (size_t i = 0; i < COUNT_OF(task_sums); i++) {
        const char *field = task_sums[i].field;
        self->sums[i] += field ? number_of(lease, field) + is_set(lease, field) : 1;
        self->is_known[i] |= !field || !json_is_null(json_object_get(lease, field));
    }
}

static void group_leases(metrics *self, exposition *page)
{
    uint64_t now_ns = clock_now_ns();
    for (size_t d = 0; d < page->device_count; d++) {
        const json_t *device = json_array_get(page->devices, d);
        const json_t *leases = json_object_get(device, "leases");
        for (size_t i = 0; i < json_array_size(leases); i++) {
            const json_t *lease = json_array_get(leases, i);
            char labels[LABELS_BYTES];
            label_task(labels, device, text_of(lease, "user"), text_of(lease, "task"));
            size_t place = find_name(self, labels, now_ns);
            if (place == MAX_NAMED_TASKS) {
                label_task(labels, device, OTHERS, OTHERS);
                place += d;
            }
            add_to_group(&page->groups[place], labels, lease);
        }
    }
}

static void put_heading(exposition *page, const char *prefix, const char *name, const char *help)
{
    const char *last_word = strrchr(name, '_');
    const char *type = last_word && strcmp(last_word, "_total") == 0 ? "counter" : "gauge";
    page->is_whole &=
        evbuffer_add_printf(page->out, "# HELP vramlet_%s%s %s\n# TYPE vramlet_%s%s %s\n", prefix,
                            name, help, prefix, name, type) > 0;
}

static void put_sample(exposition *page, const char *prefix, const char *name, const char *labels,
                       uint64_t value)
{
    page->is_whole &= evbuffer_add_printf(page->out, "vramlet_%s%s{%s} %" PRIu64 "\n", prefix, name,
                                          labels, value) > 0;
}

typedef uint64_t (*device_measure)(const json_t *device, const char *field);

static uint64_t sum_budgets(const json_t *device, const char *field)
{
    return report_sum(device, field, "budget_bytes");
}

static uint64_t one_if_set(const json_t *device, const char *field)
{
    return is_set(device, field);
}

static uint64_t age_of_oldest(const json_t *device, const char *field)
{
    const json_t *entries = json_object_get(device, field);
    uint64_t seconds = 0;
    for (size_t i = 0; i < json_array_size(entries); i++)
        seconds = max_u64(seconds, report_age_ns(json_array_get(entries, i)) / SECOND);
    return seconds;
}

static void put_devices(exposition *page, family of, device_measure measure)
{
    put_heading(page, "gpu_", of.name, of.help);
    for (size_t i = 0; i < page->device_count; i++) {
        const json_t *device = json_array_get(page->devices, i);
        char labels[LABELS_BYTES] = "";
        add_label(labels, "gpu", text_of(device, "uuid"));
        if (!measure)
            add_label(labels, "name", text_of(device, "name"));
        put_sample(page, "gpu_", of.name, labels, measure ? measure(device, of.field) : 1);
    }
}

static uint64_t count_in_state(const json_t *entries, vrl_lease_state state)
{
    uint64_t count = 0;
    for (size_t i = 0; i < json_array_size(entries); i++)
        count += report_is_in_state(json_array_get(entries, i), state);
    return count;
}

/* Every state has its series from the start, so that an alert on one needs no `absent`. */
static void put_states(exposition *page)
{
    put_heading(page, "gpu_", "claims", "How many leases and waiters are in each state.");
    for (size_t i = 0; i < page->device_count; i++) {
        const json_t *device = json_array_get(page->devices, i);
        const char *word;
        for (unsigned state = 0; (word = report_state_word(state)); state++) {
            char labels[LABELS_BYTES] = "";
            add_label(labels, "gpu", text_of(device, "uuid"));
            add_label(labels, "state", word);
            put_sample(page, "gpu_", "claims", labels,
                       count_in_state(json_object_get(device, "leases"), state) +
                           count_in_state(json_object_get(device, "queue"), state));
        }
    }
}

/* A device has at most three, and only while it has a deficit. */
static void put_takers(exposition *page)
{
    put_heading(page, "gpu_", "taken_bytes",
                "What a program holds with no right to it, while the device has a deficit.");
    for (size_t d = 0; d < page->device_count; d++) {
        const json_t *device = json_array_get(page->devices, d);
        const json_t *takers = json_object_get(device, "taken_by");
        for (size_t i = 0; i < json_array_size(takers); i++) {
            const json_t *each = json_array_get(takers, i);
            char labels[LABELS_BYTES];
            label_task(labels, device, text_of(each, "user"), text_of(each, "name"));
            text_append(labels, sizeof labels, ",place=\"%zu\"", i + 1);
            put_sample(page, "gpu_", "taken_bytes", labels, number_of(each, "used_bytes"));
        }
    }
}

static void put_seconds(exposition *page, const char *name, const char *labels, uint64_t ms)
{
    page->is_whole &=
        evbuffer_add_printf(page->out, "vramlet_task_%s{%s} %" PRIu64 ".%03" PRIu64 "\n", name,
                            labels, ms / 1000, ms % 1000) > 0;
}

static void put_pauses(exposition *page)
{
    put_heading(page, "gpu_", "paused_leases", "How many jobs with no size are held up, by cause.");
    for (size_t d = 0; d < page->device_count; d++) {
        const json_t *device = json_array_get(page->devices, d);
        const json_t *leases = json_object_get(device, "leases");
        const char *word;
        for (unsigned obstacle = VRL_OBSTACLE_LEASES; (word = report_obstacle_word(obstacle));
             obstacle++) {
            uint64_t count = 0;
            for (size_t i = 0; i < json_array_size(leases); i++)
                count += strcmp(text_of(json_array_get(leases, i), "obstacle"), word) == 0;
            char labels[LABELS_BYTES] = "";
            add_label(labels, "gpu", text_of(device, "uuid"));
            add_label(labels, "obstacle", word);
            put_sample(page, "gpu_", "paused_leases", labels, count);
        }
    }
}

static void put_tasks(exposition *page)
{
    for (size_t i = 0; i < COUNT_OF(task_sums); i++) {
        put_heading(page, "task_", task_sums[i].name, task_sums[i].help);
        for (size_t g = 0; g < COUNT_OF(page->groups); g++)
            if (page->groups[g].is_known[i] && strstr(task_sums[i].name, "_seconds"))
                put_seconds(page, task_sums[i].name, page->groups[g].labels,
                            page->groups[g].sums[i]);
            else if (page->groups[g].is_known[i])
                put_sample(page, "task_", task_sums[i].name, page->groups[g].labels,
                           page->groups[g].sums[i]);
    }
}

bool metrics_write(metrics *self, const json_t *report, struct evbuffer *out)
{
    exposition *page = calloc(1, sizeof *page);
    if (!page)
        return false;
    page->out = out;
    page->is_whole = true;
    page->devices = json_object_get(report, "devices");
    page->device_count = min_u64(json_array_size(page->devices), MAX_WATCHED_DEVICES);
    put_heading(page, "", "build_info", "The server's version.");
    put_sample(page, "", "build_info", "version=\"" VRL_VERSION "\"", 1);
    put_devices(page, (family){"info", NULL, "The device's model."}, NULL);
    put_heading(page, "", "faults",
                "How many cards do not answer; 1 if the whole driver does not.");
    put_sample(page, "", "faults", "", json_array_size(json_object_get(report, "faults")));
    put_devices(page, (family){"responding", "responding", "Whether the device answers."},
                one_if_set);
    for (size_t i = 0; i < COUNT_OF(device_sizes); i++)
        put_devices(page, device_sizes[i], number_of);
    put_takers(page);
    put_states(page);
    put_pauses(page);
    put_devices(page, (family){"waiting_bytes", "queue", "What the waiters ask for."}, sum_budgets);
    put_devices(page,
                (family){"longest_wait_seconds", "queue", "How long the oldest waiter has waited."},
                age_of_oldest);
    group_leases(self, page);
    put_tasks(page);
    bool is_whole = page->is_whole;
    free(page);
    return is_whole;
}
