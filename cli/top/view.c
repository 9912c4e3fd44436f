/* Divides the screen, and draws the lines at its top and its bottom. */
#include "top/view.h"

#include "json.h"
#include "top/cards.h"
#include "top/screen_line.h"

#include "base/arith.h"

#include <string.h>
#include <time.h>

#define MIN_COLUMNS 40
#define MIN_LINES 8
#define FOOT_LINES 2
#define SORT_TEXT_COLUMNS 18
#define CLOCK_TEXT(when) clock_text((when), (char[16]){0})

static const char *clock_text(time_t when, char out[16])
{
    struct tm local;
    return localtime_r(&when, &local) && strftime(out, 16, "%H:%M:%S", &local) ? out : "";
}

static void draw_title(const view *self)
{
    screen_line line = line_at(0);
    size_t holders = rows_count_of(&self->rows, ROW_HOLDER, NULL);
    line_write_right(&line, style_of(ROLE_FAINT), CLOCK_TEXT(time(NULL)));
    line.end--;
    line_write(&line, A_BOLD, "vramlet top  ");
    line_write(&line, A_NORMAL, "%zu lease%s, %zu waiting", holders, holders == 1 ? "" : "s",
               rows_count_of(&self->rows, ROW_WAITER, NULL));
    size_t paused = rows_count_of(&self->rows, ROW_HOLDER, "paused");
    if (paused)
        line_write(&line, A_NORMAL, ", %zu paused", paused);
    if (self->rows.submitted_count)
        line_write(&line, A_NORMAL, ", %zu submitted", self->rows.submitted_count);
    line_write(&line, style_of(ROLE_FAINT), "  %sby %s%s",
               line.end - line.x >= SORT_TEXT_COLUMNS ? "sorted " : "",
               sort_key_name(self->rows.key), self->rows.is_reversed ? ", reversed" : "");
}

/* Returns the next line. */
static int draw_faults(const json_t *faults, int y, size_t max_lines)
{
    size_t count = json_array_size(faults);
    for (size_t i = 0; i < min_u64(count, max_lines); i++) {
        screen_line line = line_at(y++);
        if (i + 1 == max_lines && count > max_lines)
            line_write(&line, style_of(ROLE_WARNING), "%zu faults; ", count);
        line_write(&line, style_of(ROLE_WARNING), "%s",
                   text_of(json_array_get(faults, i), "message"));
    }
    return y;
}

static int draw_empty(const view *self, int y)
{
    const json_t *device = json_array_get(json_object_get(self->report, "devices"), 0);
    if (!device && json_array_size(json_object_get(self->report, "faults")))
        return y;
    const char *uuid = device ? text_of(device, "uuid") : "host:8G";
    bool is_host = strncmp(uuid, "host:", strlen("host:")) == 0;
    screen_line finding = line_at(y);
    screen_line advice = line_at(y + 1);
    line_write(&finding, A_NORMAL, "%s",
               device ? "Nobody holds a lease or waits for one. Try:"
                      : "No GPU was found. To try vramlet on ordinary RAM:");
    line_write(&advice, A_BOLD, "  vramlet run %s%s%s--vram 25%% -- sleep 60",
               is_host ? "--gpu " : "", is_host ? uuid : "", is_host ? " " : "");
    return y + 2;
}

/* In the lines that the table has left, newest first. */
static void draw_events(const report_history *history, int y, int end)
{
    int count = 0;
    while (count < end - y - 1 && report_history_event(history, (size_t)count))
        count++;
    if (!count)
        return;
    screen_line rule = line_at(end - count - 1);
    line_repeat(&rule, style_of(ROLE_FAINT), GLYPH_RULE, 2);
    line_write(&rule, style_of(ROLE_FAINT), " Recent ");
    line_repeat(&rule, style_of(ROLE_FAINT), GLYPH_RULE, COLS);
    for (int i = 0; i < count; i++) {
        const event *each = report_history_event(history, (size_t)i);
        screen_line line = line_at(end - count + i);
        line_write(&line, style_of(ROLE_FAINT), "%s  ", CLOCK_TEXT(each->time));
        line_write(&line, A_NORMAL, "%s", each->text);
    }
}

static void draw_keys(int y)
{
    static const char *const keys[][2] = {{"q", "quit"},        {"c", "cancel"}, {"p", "park"},
                                          {"w", "wake"},        {"s", "sort"},   {"r", "reverse"},
                                          {"up/down", "choose"}};
    screen_line line = line_at(y);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        line_write(&line, A_REVERSE, " %s ", keys[i][0]);
        line_write(&line, A_NORMAL, " %s ", keys[i][1]);
    }
}

static void draw_foot(const view *self)
{
    screen_line upper = line_at(LINES - 2);
    screen_line lower = line_at(LINES - 1);
    if (self->failure[0])
        line_write(&upper, style_of(ROLE_WARNING), "Out of date: %s", self->failure);
    else
        table_draw_details(&self->table, upper.y);
    if (self->message[0])
        line_write(&lower, self->cancel_id ? style_of(ROLE_WARNING) : A_BOLD, "%s", self->message);
    else
        draw_keys(lower.y);
}

static void draw_all(view *self)
{
    const json_t *devices = json_object_get(self->report, "devices");
    int end = LINES - FOOT_LINES;
    draw_title(self);
    int y = draw_faults(json_object_get(self->report, "faults"), 1, (size_t)end / 6);
    y = cards_draw(devices, &self->history, self->interval_ns, y, end / 2 - y);
    y += y < end / 2; /* a blank line, if the cards have left one */
    self->table.device_width = json_array_size(devices) > 1 ? cards_label_width(devices) : 0;
    y = self->rows.all.count ? table_draw(&self->table, y, end - y) : draw_empty(self, y);
    draw_events(&self->history, y, end);
    draw_foot(self);
}

void view_draw(view *self)
{
    erase();
    if (COLS >= MIN_COLUMNS && LINES >= MIN_LINES) {
        draw_all(self);
    } else {
        screen_line line = line_at(0);
        line_write(&line, A_NORMAL, "Needs %d x %d", MIN_COLUMNS, MIN_LINES);
    }
    refresh();
}
