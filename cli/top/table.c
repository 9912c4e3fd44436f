#include "top/table.h"

#include "json.h"
#include "own_jobs.h"
#include "top/screen_line.h"

#include "base/arith.h"
#include "base/units.h"

#include <inttypes.h>
#include <stdlib.h>

#define SIZE_OR_DASH(entry, key) (has_number(entry, key) ? SHORT_SIZE(number_of(entry, key)) : "-")
#define MIN_TASK_WIDTH 16
#define TASK_WIDTH_BESIDE_NOTES 28
#define MIN_NOTES_WIDTH 36
#define MARKS_WIDTH 3

typedef enum column {
    COLUMN_DEVICE,
    COLUMN_USER,
    COLUMN_STATE,
    COLUMN_BUDGET,
    COLUMN_HELD,
    COLUMN_LIVE,
    COLUMN_TIME,
    COLUMN_COUNT
} column;

static const struct {
    const char *title;
    int width;
} columns[COLUMN_COUNT] = {{"GPU", 0},  {"USER", -9}, {"STATE", -11}, {"BUDGET", 6},
                           {"HELD", 6}, {"LIVE", 6},  {"TIME", 6}};

typedef struct layout {
    int task_width;
    int widths[COLUMN_COUNT]; /* 0 for one that is hidden */
    bool has_notes_beside;
    bool has_notes_below;
    bool has_submitted_notes_below; /* they are the first to go */
} layout;

static bool has_notes(const row *each)
{
    return json_array_size(json_object_get(each->entry, "notes")) > 0;
}

static layout lay_out(const table *self, int lines)
{
    static const column first_to_go[] = {COLUMN_TIME, COLUMN_USER, COLUMN_LIVE, COLUMN_STATE};
    layout out = {.task_width = COLS - MARKS_WIDTH};
    for (column each = 0; each < COLUMN_COUNT; each++) {
        out.widths[each] = each == COLUMN_DEVICE ? -self->device_width : columns[each].width;
        out.task_width -= out.widths[each] ? abs(out.widths[each]) + 1 : 0;
    }
    for (size_t i = 0; i < COUNT_OF(first_to_go) && out.task_width < MIN_TASK_WIDTH; i++) {
        out.widths[first_to_go[i]] = 0;
        out.task_width += abs(columns[first_to_go[i]].width) + 1;
    }
    out.has_notes_beside = out.task_width >= TASK_WIDTH_BESIDE_NOTES + MIN_NOTES_WIDTH;
    if (out.has_notes_beside)
        out.task_width = TASK_WIDTH_BESIDE_NOTES;
    size_t needed = self->rows->all.count;
    size_t submitted = rows_count_of(self->rows, ROW_SUBMITTED, NULL);
    for (size_t i = 0; i < self->rows->all.count; i++)
        needed += has_notes(&self->rows->all.items[i]);
    out.has_notes_below = !out.has_notes_beside && needed <= (size_t)lines;
    out.has_submitted_notes_below = out.has_notes_below && needed + submitted < (size_t)lines;
    return out;
}

static void write_cells(screen_line *line, const layout *shape, const char *task,
                        const char *const cells[COLUMN_COUNT], attr_t state_style)
{
    line_cell(line, A_NORMAL, -shape->task_width, task);
    for (column each = 0; each < COLUMN_COUNT; each++)
        if (shape->widths[each])
            line_cell(line, each == COLUMN_STATE ? state_style : A_NORMAL, shape->widths[each],
                      cells[each]);
}

static void draw_titles(const layout *shape, int y)
{
    screen_line line = line_at(y);
    const char *titles[COLUMN_COUNT];
    for (column each = 0; each < COLUMN_COUNT; each++)
        titles[each] = columns[each].title;
    line.base = A_BOLD | A_UNDERLINE;
    line_cell(&line, A_NORMAL, MARKS_WIDTH - 1, "");
    write_cells(&line, shape, "TASK", titles, A_NORMAL);
    if (shape->has_notes_beside)
        line_write(&line, A_NORMAL, " NOTES");
    line_blank_to_end(&line);
}

static void write_notes(screen_line *line, const json_t *entry)
{
    const json_t *notes = json_object_get(entry, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++)
        line_write(line, style_of(i == 0 && report_is_troubled(entry) ? ROLE_WARNING : ROLE_FAINT),
                   "%s%s", json_string_value(json_array_get(notes, i)),
                   i + 1 < json_array_size(notes) ? "; " : "");
    if (*text_of(entry, "reason"))
        line_write(line, style_of(ROLE_FAINT), "%s; ", text_of(entry, "reason"));
    if (is_set(entry, "submitted")) /* those of a sweep differ only in this */
        line_write(line, style_of(ROLE_FAINT), "$ %s", COMMAND_LINE(entry));
}

/* Its letter in the bar, and a sign of trouble. */
static void write_marks(screen_line *line, const table *self, const row *each)
{
    unsigned letter = report_history_letter(self->history, each->entry);
    if (each->kind == ROW_WAITER || each->kind == ROW_SUBMITTED || each->depth)
        line_write(line, A_NORMAL, " ");
    else if (each->kind == ROW_HOLDER && letter < LETTERS)
        line_write(line, style_of(ROLE_FIRST_HOLDER + letter) | A_BOLD, "%c", 'A' + (int)letter);
    else
        line_write(line, A_NORMAL, each->kind == ROW_HOLDER ? "+" : "*");
    line_cell(line, style_of(ROLE_WARNING), 1, report_is_troubled(each->entry) ? "!" : "");
}

static color_role color_of_state(const json_t *entry)
{
    if (report_is_in_state(entry, VRL_LEASE_OVER_BUDGET) ||
        report_is_in_state(entry, VRL_LEASE_EXPIRED))
        return ROLE_WARNING;
    return report_is_in_state(entry, VRL_LEASE_RUNNING) ? ROLE_PLAIN : ROLE_WAITING;
}

static const char *state_of(const row *each, char out[STATE_LABEL_BYTES])
{
    if (each->kind == ROW_OUTSIDER)
        return "no lease";
    return each->kind == ROW_SUBMITTED ? "submitted" : report_state_label(each->entry, out);
}

static void draw_row(const table *self, const layout *shape, const row *each, int y)
{
    const json_t *entry = each->entry;
    bool is_outsider = each->kind == ROW_OUTSIDER;
    char task[4 * VRL_MAX_TASK_BYTES];
    snprintf(task, sizeof task, "%*s%s", 2 * (int)each->depth, each->depth ? "- " : "",
             text_of(entry, is_outsider ? "name" : "task"));
    const char *cells[COLUMN_COUNT] = {
        each->device_label,
        text_of(entry, "user"),
        state_of(each, (char[STATE_LABEL_BYTES]){0}),
        SIZE_OR_DASH(entry, "budget_bytes"),
        SIZE_OR_DASH(entry, is_outsider ? "used_bytes" : "held_bytes"),
        SIZE_OR_DASH(entry, "live_bytes"),
        has_number(entry, "start_time") || each->kind == ROW_SUBMITTED
            ? DURATION_TEXT(report_age_ns(entry))
            : "-"};
    screen_line line = line_at(y);
    line.base = each == rows_selected(self->rows) ? A_REVERSE : A_NORMAL;
    write_marks(&line, self, each);
    write_cells(&line, shape, task, cells,
                style_of(is_outsider ? ROLE_FAINT : color_of_state(entry)));
    if (shape->has_notes_beside) {
        line_write(&line, A_NORMAL, " ");
        write_notes(&line, entry);
    }
    line_blank_to_end(&line);
}

static void scroll_to_selection(table *self, size_t lines)
{
    size_t selected = self->rows->selected;
    self->first = max_u64(min_u64(self->first, selected), sub_or_zero(selected + 1, lines));
    self->first = min_u64(self->first, sub_or_zero(self->rows->all.count, lines));
}

int table_draw(table *self, int y, int height)
{
    int end = y + height;
    layout shape = lay_out(self, height - 1);
    self->shows_all_notes = shape.has_notes_below || shape.has_notes_beside;
    draw_titles(&shape, y++);
    scroll_to_selection(self, (size_t)(height - 1));
    for (size_t i = self->first; i < self->rows->all.count && y < end; i++) {
        const row *each = &self->rows->all.items[i];
        draw_row(self, &shape, each, y++);
        if (each->kind == ROW_SUBMITTED ? shape.has_submitted_notes_below
                                        : shape.has_notes_below && has_notes(each)) {
            screen_line line = line_at(y++);
            line.x = MARKS_WIDTH + 2 + 2 * (int)each->depth;
            write_notes(&line, each->entry);
        }
    }
    if (self->rows->submitted_count > SUBMITTED_SHOWN && y < end) {
        screen_line line = line_at(y++);
        line.x = MARKS_WIDTH;
        line_write(&line, style_of(ROLE_FAINT),
                   "and %zu more submitted; vramlet status --json lists them all",
                   self->rows->submitted_count - SUBMITTED_SHOWN);
    }
    return y;
}

void table_draw_details(const table *self, int y)
{
    const row *selected = rows_selected(self->rows);
    if (!selected)
        return;
    screen_line line = line_at(y);
    char place[48];
    snprintf(place, sizeof place, " %zu/%zu", self->rows->selected + 1, self->rows->all.count);
    line_write_right(&line, style_of(ROLE_FAINT), place);
    if (selected->kind == ROW_SUBMITTED) {
        line_write(&line, A_NORMAL, "id %" PRIu64 "  ", selected->id);
        write_notes(&line, selected->entry);
        return;
    }
    if (selected->kind != ROW_OUTSIDER)
        line_write(&line, A_NORMAL, "id %" PRIu64 ", ", selected->id);
    line_write(&line, A_NORMAL, "PID %" PRIu64 "  ", number_of(selected->entry, "pid"));
    const char *command = COMMAND_LINE(selected->entry);
    if (has_notes(selected) && !(*command && self->shows_all_notes)) {
        write_notes(&line, selected->entry);
        line.x += 2;
    }
    if (*command)
        line_write(&line, A_NORMAL, "$ %s", command);
}
