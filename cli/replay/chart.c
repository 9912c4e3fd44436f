#include "replay/chart.h"

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"

#include <string.h>

#define WIDTH 920
#define HEIGHT 420
#define LEFT 90
#define TOP 70
#define PLOT_WIDTH 800
#define PLOT_HEIGHT 300
#define MOST_GRID_LINES 8

#define LIVE_COLOUR "#2a6fb0"
#define HELD_COLOUR "#f0a64a"

static void write_text(FILE *file, const char *text)
{
    char safe[512];
    for (const char *at = text_for_terminal(text, safe, sizeof safe); *at; at++) {
        /* XML has no U+FFFE and U+FFFF. */
        if (strncmp(at, "\xef\xbf\xbe", 3) == 0 || strncmp(at, "\xef\xbf\xbf", 3) == 0)
            at += 2;
        else if (strchr("<>&", *at))
            fprintf(file, "&#%d;", *at);
        else
            fputc(*at, file);
    }
}

static double height_of(uint64_t bytes, uint64_t top_bytes)
{
    return TOP + PLOT_HEIGHT * (1 - (double)bytes / (double)top_bytes);
}

static void write_area(FILE *file, const heap_outcome *outcome, bool is_live, uint64_t top_bytes)
{
    fprintf(file, "<path id=\"%s\" fill=\"%s\" d=\"M%d %d", is_live ? "live" : "held",
            is_live ? LIVE_COLOUR : HELD_COLOUR, LEFT, TOP + PLOT_HEIGHT);
    for (size_t i = 0; i < outcome->sample_count; i++) {
        const sample *each = &outcome->samples[i];
        fprintf(file, "V%.1fH%.1f",
                height_of(is_live ? each->live_bytes : each->held_bytes, top_bytes),
                LEFT + PLOT_WIDTH * (double)(i + 1) / (double)outcome->sample_count);
    }
    fprintf(file, "V%dZ\"/>\n", TOP + PLOT_HEIGHT);
}

static void write_key(FILE *file, int x, const char *colour, const char *name, uint64_t peak_bytes)
{
    fprintf(file,
            "<rect x=\"%d\" y=\"43\" width=\"13\" height=\"13\" fill=\"%s\"/>"
            "<text x=\"%d\" y=\"54\">%s, peak %s</text>\n",
            x, colour, x + 19, name, SIZE_TEXT(peak_bytes));
}

void chart_write(FILE *file, const char *title, const heap_outcome *outcome, size_t event_count)
{
    uint64_t step_bytes = MIB;
    while (step_bytes * MOST_GRID_LINES < outcome->cold.peak_held_bytes)
        step_bytes *= 2;
    uint64_t top_bytes = max_u64(round_up(outcome->cold.peak_held_bytes, step_bytes), step_bytes);

    fprintf(file,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\">\n"
            "<title>Live and held memory over time</title>\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
            "<text x=\"%d\" y=\"28\" font-size=\"17\">",
            WIDTH, HEIGHT, WIDTH, HEIGHT, LEFT);
    write_text(file, title);
    fputs("</text>\n", file);
    write_key(file, LEFT, LIVE_COLOUR, "live", outcome->cold.peak_live_bytes);
    write_key(file, LEFT + 200, HELD_COLOUR, "held", outcome->cold.peak_held_bytes);
    for (uint64_t bytes = 0; bytes <= top_bytes; bytes += step_bytes) {
        double y = height_of(bytes, top_bytes);
        fprintf(file,
                "<path stroke=\"#ddd\" d=\"M%d %.1fh%d\"/>"
                "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n",
                LEFT, y, PLOT_WIDTH, LEFT - 8, y + 4, SIZE_TEXT(bytes));
    }
    write_area(file, outcome, false, top_bytes);
    write_area(file, outcome, true, top_bytes);
    int y = TOP + PLOT_HEIGHT + 22;
    fprintf(file,
            "<text x=\"%d\" y=\"%d\">0</text>\n"
            "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">allocations and frees</text>\n"
            "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%zu</text>\n</svg>\n",
            LEFT, y, LEFT + PLOT_WIDTH / 2, y, LEFT + PLOT_WIDTH, y, event_count);
}
