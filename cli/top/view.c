/* Divides the screen, and draws the lines at its top and its bottom. */
#include "top/view.h"

#include "json.h"
#include "top/cards.h"
#include "top/pen.h"

#include "base/arith.h"

#include <string.h>
#include <time.h>

#define LEAST_COLUMNS 40
#define LEAST_LINES 8
#define FOOT_LINES 2
#define CLOCK_TEXT(when) clock_text((when), (char[16]){0})

static const char *clock_text(time_t when, char out[16])
{
    struct tm local;
    return localtime_r(&when, &local) && strftime(out, 16, "%H:%M:%S", &local) ? out : "";
}

static void draw_title(const view *self)
{
    pen line = pen_at(0);
    size_t holders = rows_count_of(&self->rows, ROW_HOLDER);
    pen_write_last(&line, style_of(INK_FAINT), CLOCK_TEXT(time(NULL)));
    line.end--;
    pen_write(&line, A_BOLD, "vramlet top  ");
    pen_write(&line, A_NORMAL, "%zu lease%s, %zu waiting  ", holders, holders == 1 ? "" : "s",
              rows_count_of(&self->rows, ROW_WAITER));
    pen_write(&line, style_of(INK_FAINT), "sorted by %s%s", sort_key_name(self->rows.key),
              self->rows.is_reversed ? ", reversed" : "");
}

static int draw_empty(const view *self, int y)
{
    const json_t *device = json_array_get(json_object_get(self->report, "devices"), 0);
    const char *uuid = device ? text_of(device, "uuid") : "host:8G";
    bool is_host = strncmp(uuid, "host:", strlen("host:")) == 0;
    pen finding = pen_at(y);
    pen advice = pen_at(y + 1);
    pen_write(&finding, A_NORMAL, "%s",
              device ? "Nobody holds a lease or waits for one. Try:"
                     : "No GPU was found. To try vramlet on ordinary RAM:");
    pen_write(&advice, A_BOLD, "  vramlet run %s%s%s--vram 25%% -- sleep 60",
              is_host ? "--gpu " : "", is_host ? uuid : "", is_host ? " " : "");
    return y + 2;
}

/* In the lines that the table has left, newest first. */
static void draw_events(const past *history, int y, int end)
{
    int count = 0;
    while (count < end - y - 1 && past_event(history, (size_t)count))
        count++;
    if (!count)
        return;
    pen rule = pen_at(end - count - 1);
    pen_repeat(&rule, style_of(INK_FAINT), GLYPH_RULE, 2);
    pen_write(&rule, style_of(INK_FAINT), " Recent ");
    pen_repeat(&rule, style_of(INK_FAINT), GLYPH_RULE, COLS);
    for (int i = 0; i < count; i++) {
        const event *each = past_event(history, (size_t)i);
        pen line = pen_at(end - count + i);
        pen_write(&line, style_of(INK_FAINT), "%s  ", CLOCK_TEXT(each->time));
        pen_write(&line, A_NORMAL, "%s", each->text);
    }
}

static void draw_keys(int y)
{
    static const char *const keys[][2] = {
        {"q", "quit"}, {"c", "cancel"}, {"s", "sort"}, {"r", "reverse"}, {"up/down", "choose"}};
    pen line = pen_at(y);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        pen_write(&line, A_REVERSE, " %s ", keys[i][0]);
        pen_write(&line, A_NORMAL, " %s  ", keys[i][1]);
    }
}

static void draw_foot(const view *self)
{
    pen upper = pen_at(LINES - 2);
    pen lower = pen_at(LINES - 1);
    if (self->failure[0])
        pen_write(&upper, style_of(INK_WARNING), "Out of date: %s", self->failure);
    else
        table_draw_details(&self->table, upper.y);
    if (self->message[0])
        pen_write(&lower, self->doomed ? style_of(INK_WARNING) : A_BOLD, "%s", self->message);
    else
        draw_keys(lower.y);
}

static void draw_all(view *self)
{
    const json_t *devices = json_object_get(self->report, "devices");
    int end = LINES - FOOT_LINES;
    draw_title(self);
    int y = cards_draw(devices, &self->history, self->interval_ns, 1, end / 2 - 1);
    y += y < end / 2; /* a blank line, if the cards have left one */
    self->table.shows_device = json_array_size(devices) > 1;
    y = self->rows.all.count ? table_draw(&self->table, y, end - y) : draw_empty(self, y);
    draw_events(&self->history, y, end);
    draw_foot(self);
}

void view_draw(view *self)
{
    erase();
    if (COLS >= LEAST_COLUMNS && LINES >= LEAST_LINES) {
        draw_all(self);
    } else {
        pen line = pen_at(0);
        pen_write(&line, A_NORMAL, "Needs %d x %d", LEAST_COLUMNS, LEAST_LINES);
    }
    refresh();
}
