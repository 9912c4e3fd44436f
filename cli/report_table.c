/* The report as a table for people. */
#include "report.h"

#include "json.h"
#include "own_jobs.h"
#include "wrap.h"

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#define MIN_WIDTH 80
#define MARGIN 2
#define GAP 2
#define DETAIL_INDENT 6
#define MAX_COLUMN_WIDTH 12
#define MIN_TASK_WIDTH 8
#define CUT_MARK "..."
#define CELL_BYTES 256
#define LINE_BYTES 4096

/* The task comes after them, so that no name can push the others about. */
enum {
    COLUMN_ID,
    COLUMN_STATE,
    COLUMN_USER,
    COLUMN_BUDGET, /* from here on they align to the right */
    COLUMN_HELD,
    COLUMN_LIVE,
    COLUMN_TIME,
    COLUMN_COUNT
};

typedef struct row {
    char cells[COLUMN_COUNT][CELL_BYTES];
    const char *task;
    unsigned depth;
    const json_t *source; /* NULL for the titles */
} row;

typedef struct table {
    wrap lines;
    size_t widths[COLUMN_COUNT]; /* 0 leaves a column out */
} table;

typedef void (*row_visitor)(table *self, const row *each);

/* The arguments may hold other users' text. */
__attribute__((format(printf, 3, 4))) static void
put(wrap *lines, void (*how)(wrap *, const char *), const char *format, ...)
{
    char raw[LINE_BYTES];
    char safe[TEXT_ESCAPED_BYTES(LINE_BYTES)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    how(lines, text_for_terminal(raw, safe, sizeof safe));
}

static void set_cell(row *self, unsigned column, const char *text)
{
    text_for_terminal(text, self->cells[column], CELL_BYTES);
}

static void set_size(row *self, unsigned column, const char *field, const char *if_unknown)
{
    bool is_known = has_number(self->source, field);
    set_cell(self, column, is_known ? SIZE_TEXT(number_of(self->source, field)) : if_unknown);
}

static void visit_entries(table *self, const json_t *entries, unsigned depth, row_visitor visit)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        row next = {.task = text_of(entry, "task"), .depth = depth, .source = entry};
        snprintf(next.cells[COLUMN_ID], CELL_BYTES, "%" PRIu64, number_of(entry, "id"));
        set_cell(&next, COLUMN_STATE, STATE_LABEL(entry));
        set_cell(&next, COLUMN_USER, text_of(entry, "user"));
        set_size(&next, COLUMN_BUDGET, "budget_bytes", "-");
        set_size(&next, COLUMN_HELD, "held_bytes", "-");
        set_size(&next, COLUMN_LIVE, "live_bytes", "-");
        set_cell(&next, COLUMN_TIME,
                 has_number(entry, "start_time") ? DURATION_TEXT(report_age_ns(entry)) : "-");
        visit(self, &next);
        visit_entries(self, json_object_get(entry, "nested"), depth + 1, visit);
    }
}

static void visit_device(table *self, const json_t *device, row_visitor visit)
{
    visit(self, &(row){{"ID", "STATE", "USER", "BUDGET", "HELD", "LIVE", "TIME"}, .task = "TASK"});
    visit_entries(self, json_object_get(device, "leases"), 0, visit);
    visit_entries(self, json_object_get(device, "queue"), 0, visit);
    const json_t *outsiders = json_object_get(device, "outside");
    for (size_t i = 0; i < json_array_size(outsiders); i++) {
        const json_t *each = json_array_get(outsiders, i);
        row next = {{"-", "no lease", "", "-", "", "-", "-"},
                    .task = text_of(each, "name"),
                    .source = each};
        set_cell(&next, COLUMN_USER, text_of(each, "user"));
        set_size(&next, COLUMN_HELD, "used_bytes", "?");
        visit(self, &next);
    }
}

static void visit_submitted(table *self, const json_t *jobs, row_visitor visit)
{
    visit(self, &(row){{"ID", [COLUMN_TIME] = "TIME"}, .task = "TASK"});
    for (size_t i = 0; i < min_u64(json_array_size(jobs), SUBMITTED_SHOWN); i++) {
        const json_t *job = json_array_get(jobs, i);
        row next = {.task = text_of(job, "task"), .source = job};
        snprintf(next.cells[COLUMN_ID], CELL_BYTES, "%" PRIu64, number_of(job, "id"));
        set_cell(&next, COLUMN_TIME, DURATION_TEXT(report_age_ns(job)));
        visit(self, &next);
    }
}

static void widen_columns(table *self, const row *each)
{
    for (unsigned i = 0; i < COLUMN_COUNT; i++)
        self->widths[i] =
            max_u64(self->widths[i], min_u64(text_columns(each->cells[i]), MAX_COLUMN_WIDTH));
}

/* A name that is too long for its column is cut there, and follows in full. */
static void print_task(wrap *lines, const row *each)
{
    char name[TEXT_ESCAPED_BYTES(3 * VRL_MAX_TASK_BYTES)];
    text_for_terminal(each->task, name, sizeof name);
    const char *mark = each->depth ? "- " : "";
    lines->gap += GAP * (size_t)sub_or_zero(each->depth, 1);
    size_t room = sub_or_zero(lines->width, lines->column + lines->gap + text_columns(mark));
    if (text_columns(name) <= room) {
        put(lines, wrap_words, "%s%s", mark, name);
        return;
    }
    if (room >= MIN_TASK_WIDTH)
        put(lines, wrap_words, "%s%.*s" CUT_MARK, mark,
            (int)text_bytes_in_columns(name, room - text_columns(CUT_MARK)), name);
    wrap_begin(lines, DETAIL_INDENT, DETAIL_INDENT);
    put(lines, wrap_words, "%s%s", mark, name);
}

static void print_details(wrap *lines, const json_t *source)
{
    const json_t *notes = json_object_get(source, "notes");
    wrap_begin(lines, DETAIL_INDENT, DETAIL_INDENT);
    if (has_number(source, "pid"))
        put(lines, wrap_phrase, "pid %" PRIu64, number_of(source, "pid"));
    for (size_t i = 0; i < json_array_size(notes); i++)
        put(lines, wrap_phrase, "[%s]", json_string_value(json_array_get(notes, i)));
    if (*text_of(source, "reason"))
        put(lines, wrap_phrase, "[%s]", text_of(source, "reason"));
    const char *command = COMMAND_LINE(source);
    wrap_begin(lines, DETAIL_INDENT, DETAIL_INDENT + GAP);
    if (*command)
        put(lines, wrap_words, "$ %s", command);
}

static void print_row(table *self, const row *each)
{
    size_t start = MARGIN;
    wrap_begin(&self->lines, start, DETAIL_INDENT);
    for (unsigned i = 0; i < COLUMN_COUNT; i++) {
        if (!self->widths[i])
            continue;
        size_t spare = sub_or_zero(self->widths[i], text_columns(each->cells[i]));
        wrap_skip_to(&self->lines, start + (i >= COLUMN_BUDGET ? spare : 0));
        wrap_phrase(&self->lines, each->cells[i]);
        start += self->widths[i] + GAP;
    }
    wrap_skip_to(&self->lines, start);
    print_task(&self->lines, each);
    if (each->source)
        print_details(&self->lines, each->source);
}

static void print_heading(wrap *lines, const json_t *device)
{
    wrap_begin(lines, 0, MARGIN + GAP);
    if (has_number(device, "index"))
        put(lines, wrap_phrase, "#%" PRIu64 " ", number_of(device, "index"));
    put(lines, wrap_phrase, "%s ", text_of(device, "uuid"));
    put(lines, wrap_phrase, "%s", text_of(device, "name"));
    if (is_set(device, "unified"))
        wrap_phrase(lines, "(unified memory)");
}

static void print_figures(wrap *lines, const json_t *device)
{
    bool is_responding = is_set(device, "responding");
    wrap_begin(lines, MARGIN, MARGIN);
    put(lines, wrap_phrase, "capacity %s of %s: %s reserved%c",
        SIZE_TEXT(number_of(device, "capacity_bytes")), SIZE_TEXT(number_of(device, "total_bytes")),
        SIZE_TEXT(number_of(device, "reserved_bytes")), is_responding ? ',' : ';');
    if (is_responding) {
        put(lines, wrap_phrase, "%s available;", SIZE_TEXT(number_of(device, "available_bytes")));
        put(lines, wrap_phrase, "%s free on the device",
            SIZE_TEXT(number_of(device, "free_bytes")));
    } else {
        wrap_phrase(lines, "it does not answer, so no job starts on it");
    }
    wrap_begin(lines, MARGIN, MARGIN);
    if (number_of(device, "keep_free_bytes"))
        put(lines, wrap_words, "%s is kept free for programs outside the ledger, by %s",
            SIZE_TEXT(number_of(device, "keep_free_bytes")), text_of(device, "keep_free_user"));
    wrap_begin(lines, MARGIN, MARGIN);
    if (number_of(device, "deficit_bytes"))
        put(lines, wrap_words, "%s of what the leases were promised is taken",
            SIZE_TEXT(number_of(device, "deficit_bytes")));
}

static bool is_unused(const json_t *device)
{
    return !json_array_size(json_object_get(device, "leases")) &&
           !json_array_size(json_object_get(device, "queue")) &&
           !json_array_size(json_object_get(device, "outside"));
}

static void print_device(table *self, const json_t *device)
{
    print_heading(&self->lines, device);
    print_figures(&self->lines, device);
    wrap_begin(&self->lines, MARGIN, MARGIN);
    if (is_unused(device))
        wrap_words(&self->lines, "Nobody holds a lease or waits for one.");
    else
        visit_device(self, device, print_row);
}

static void print_blank_line(wrap *lines)
{
    wrap_begin(lines, 0, 0);
    fputc('\n', lines->out);
}

static void print_submitted(wrap *lines, const json_t *jobs)
{
    size_t count = json_array_size(jobs);
    if (!count)
        return;
    print_blank_line(lines);
    put(lines, wrap_words, "Submitted, and not yet in a queue: %zu of your jobs", count);
    table own = {.lines = *lines};
    visit_submitted(&own, jobs, widen_columns);
    visit_submitted(&own, jobs, print_row);
    *lines = own.lines;
    wrap_begin(lines, MARGIN, MARGIN);
    if (count > SUBMITTED_SHOWN)
        put(lines, wrap_words, "and %zu more; --json lists them all", count - SUBMITTED_SHOWN);
}

static size_t width_of(FILE *out)
{
    struct winsize size = {0};
    ioctl(fileno(out), TIOCGWINSZ, &size);
    return max_u64(size.ws_col, MIN_WIDTH);
}

void report_print(const json_t *report, FILE *out)
{
    setlocale(LC_CTYPE, "C.UTF-8"); /* names are printed as UTF-8 in any locale */
    table self = {.lines = {.out = out, .width = width_of(out)}};
    const json_t *devices = json_object_get(report, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++)
        visit_device(&self, json_array_get(devices, i), widen_columns);
    for (size_t i = 0; i < json_array_size(devices); i++) {
        if (i)
            print_blank_line(&self.lines);
        print_device(&self, json_array_get(devices, i));
    }
    print_submitted(&self.lines, json_object_get(report, "submitted"));
    const json_t *faults = json_object_get(report, "faults");
    if (json_array_size(faults))
        print_blank_line(&self.lines);
    for (size_t i = 0; i < json_array_size(faults); i++) {
        wrap_begin(&self.lines, 0, MARGIN);
        put(&self.lines, wrap_words, "Fault: %s", text_of(json_array_get(faults, i), "message"));
    }
    wrap_begin(&self.lines, 0, 0);
}
