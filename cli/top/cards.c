#include "top/cards.h"

#include "json.h"
#include "top/screen_line.h"

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <string.h>

#define MIN_LABEL_WIDTH 3
#define MAX_CHART_LINES 3
#define MARGIN 7 /* left of a bar and of a chart, so that they line up */

/* Every part ends at the cell nearest to the sum so far, so that rounding never adds up. */
typedef struct bar {
    screen_line line;
    int start;
    uint64_t total_bytes;
    uint64_t drawn_bytes;
} bar;

const char *card_label(const json_t *device, char out[CARD_LABEL_BYTES])
{
    if (has_number(device, "index"))
        snprintf(out, CARD_LABEL_BYTES, "#%" PRIu64, number_of(device, "index"));
    else
        snprintf(out, CARD_LABEL_BYTES, "%.9s", text_of(device, "uuid"));
    return out;
}

int cards_label_width(const json_t *devices)
{
    size_t width = MIN_LABEL_WIDTH;
    char label[CARD_LABEL_BYTES];
    for (size_t i = 0; i < json_array_size(devices); i++)
        width = max_u64(width, strlen(card_label(json_array_get(devices, i), label)));
    return (int)width;
}

static int cells_up_to(const bar *self, uint64_t bytes)
{
    uint64_t width = (uint64_t)(self->line.end - self->start);
    uint64_t cells =
        (min_u64(bytes, self->total_bytes) * width + self->total_bytes / 2) / self->total_bytes;
    return self->start + (int)cells - self->line.x;
}

static void fill_to(bar *self, attr_t style, glyph what, uint64_t bytes)
{
    line_repeat(&self->line, style, what, cells_up_to(self, bytes));
    self->drawn_bytes = max_u64(self->drawn_bytes, bytes);
}

/* The mark tells neighbours apart where there is no colour. */
static void add_part(bar *self, char mark, attr_t style, uint64_t held_bytes, uint64_t bytes)
{
    uint64_t start_bytes = self->drawn_bytes;
    if (cells_up_to(self, start_bytes + bytes) > 0)
        line_write(&self->line, style | A_REVERSE, "%c", mark);
    fill_to(self, style, GLYPH_HELD, start_bytes + min_u64(held_bytes, bytes));
    fill_to(self, style, GLYPH_PROMISED, start_bytes + bytes);
}

static void add_holders(bar *self, const json_t *leases, const report_history *history)
{
    uint64_t other_held_bytes = 0;
    uint64_t other_bytes = 0;
    for (size_t i = 0; i < json_array_size(leases); i++) {
        const json_t *lease = json_array_get(leases, i);
        unsigned letter = report_history_letter(history, lease);
        uint64_t held_bytes = number_of(lease, "held_bytes");
        uint64_t bytes = number_of(lease, "reserved_bytes");
        if (letter < LETTERS) {
            add_part(self, (char)('A' + letter), style_of(ROLE_FIRST_HOLDER + letter), held_bytes,
                     bytes);
        } else {
            other_held_bytes += held_bytes;
            other_bytes += bytes;
        }
    }
    add_part(self, '+', A_NORMAL, other_held_bytes, other_bytes);
}

static void draw_bar(screen_line line, const json_t *device, const report_history *history)
{
    line_write_right(&line, style_of(ROLE_FAINT), "]");
    line_write(&line, style_of(ROLE_FAINT), "[");
    bar self = {line, line.x, max_u64(number_of(device, "total_bytes"), 1), 0};
    uint64_t outside_bytes = number_of(device, "outside_bytes");
    add_holders(&self, json_object_get(device, "leases"), history);
    add_part(&self, '*', style_of(ROLE_FAINT), outside_bytes, outside_bytes);
    fill_to(&self, A_NORMAL, GLYPH_AVAILABLE,
            self.drawn_bytes + number_of(device, "available_bytes"));
    uint64_t kept_start_bytes = sub_or_zero(self.total_bytes, number_of(device, "keep_free_bytes"));
    if (kept_start_bytes > self.drawn_bytes)
        self.line.x += cells_up_to(&self, kept_start_bytes);
    fill_to(&self, style_of(ROLE_FAINT), GLYPH_KEPT_FREE, self.total_bytes);
}

static void draw_heading(screen_line line, const json_t *device)
{
    char figures[256] = "";
    text_append(figures, sizeof figures, " %s reserved, %s held, ",
                SHORT_SIZE(number_of(device, "reserved_bytes")),
                SHORT_SIZE(report_sum(device, "leases", "held_bytes")));
    if (is_set(device, "responding"))
        text_append(figures, sizeof figures, "%s available",
                    SHORT_SIZE(number_of(device, "available_bytes")));
    else
        text_append(figures, sizeof figures, "no answer");
    if (number_of(device, "keep_free_bytes"))
        text_append(figures, sizeof figures, ", %s kept free by %.16s",
                    SHORT_SIZE(number_of(device, "keep_free_bytes")),
                    text_of(device, "keep_free_user"));
    if (has_number(device, "index"))
        line_write(&line, A_BOLD, "#%" PRIu64 " ", number_of(device, "index"));
    line_write_right(&line, A_NORMAL, figures);
    if (*text_of(device, "name"))
        line_write(&line, A_BOLD, "%s ", text_of(device, "name"));
    line_write(&line, style_of(ROLE_FAINT), "%s", text_of(device, "uuid"));
}

static void draw_legend(int y)
{
    static const struct {
        glyph mark;
        const char *meaning;
    } parts[] = {{GLYPH_HELD, "held"},
                 {GLYPH_PROMISED, "promised"},
                 {GLYPH_AVAILABLE, "available"},
                 {GLYPH_KEPT_FREE, "kept free"}};
    screen_line line = line_at(y);
    line.x = COLS >= 70 ? MARGIN + 1 : 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        line_write(&line, style_of(ROLE_FAINT), "%s ", parts[i].meaning);
        line_repeat(&line, style_of(ROLE_FAINT), parts[i].mark, 1);
        line_write(&line, A_NORMAL, "   ");
    }
    line_write(&line, style_of(ROLE_FAINT), "no lease *");
}

/* `row` counts from the bottom. */
static void draw_chart_cell(screen_line *line, unsigned thousandths, unsigned row, unsigned rows)
{
    uint64_t eighths = sub_or_zero((thousandths * 8 * rows + 999) / 1000, UINT64_C(8) * row);
    if (eighths)
        line_level(line, style_of(ROLE_CHART), (unsigned)min_u64(eighths, 8));
    else if (row == 0)
        line_level(line, style_of(ROLE_FAINT), 1);
    else
        line->x++;
}

static void draw_chart(int y, int rows, const json_t *device, const report_history *history,
                       uint64_t interval_ns)
{
    for (int row = 0; row < rows; row++) {
        screen_line line = line_at(y + rows - 1 - row);
        line.end--;
        const char *span = DURATION_TEXT((uint64_t)(line.end - MARGIN - 1) * interval_ns);
        line_cell(&line, style_of(ROLE_FAINT), MARGIN - 1,
                  row == 0   ? span
                  : row == 1 ? "in use"
                             : "");
        line.x++;
        for (int reports_ago = line.end - line.x - 1; reports_ago >= 0; reports_ago--)
            draw_chart_cell(&line, report_history_use(history, device, (size_t)reports_ago),
                            (unsigned)row, (unsigned)rows);
    }
}

static void draw_card(const json_t *device, int label_width, const report_history *history, int y,
                      int lines)
{
    screen_line line = line_at(y + (lines > 1));
    if (lines > 1) {
        draw_heading(line_at(y), device);
    } else {
        char available[VRL_SIZE_TEXT_BYTES + 16];
        snprintf(available, sizeof available, " %5s available",
                 SHORT_SIZE(number_of(device, "available_bytes")));
        line_cell(&line, A_BOLD, -label_width, card_label(device, (char[CARD_LABEL_BYTES]){0}));
        line_write_right(&line, A_NORMAL, available);
    }
    line_cell(&line, A_NORMAL, MARGIN - 1, SHORT_SIZE(number_of(device, "total_bytes")));
    draw_bar(line, device, history);
}

int cards_draw(const json_t *devices, const report_history *history, uint64_t interval_ns, int y,
               int height)
{
    int count = (int)min_u64(json_array_size(devices), MAX_WATCHED_DEVICES);
    if (count == 0)
        return y;
    bool has_legend = height > 2 * count;
    int lines =
        (int)max_u64(min_u64((uint64_t)((height - has_legend) / count), 2 + MAX_CHART_LINES), 1);
    int shown = count <= height ? count : height - 1;
    for (int i = 0; i < shown; i++, y += lines) {
        const json_t *device = json_array_get(devices, (size_t)i);
        draw_card(device, cards_label_width(devices), history, y, lines);
        if (i == 0 && has_legend)
            draw_legend(2 + y++);
        draw_chart(y + 2, lines - 2, device, history, interval_ns);
    }
    if ((size_t)shown < json_array_size(devices)) {
        screen_line line = line_at(y++);
        line_write(&line, style_of(ROLE_FAINT),
                   "%zu more devices do not fit; choose one with --gpu",
                   json_array_size(devices) - (size_t)shown);
    }
    return y;
}
