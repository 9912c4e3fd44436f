/* vramlet replay heap. */
#include "cli.h"
#include "json.h"
#include "replay/chart.h"
#include "replay/replay.h"

#include "base/units.h"

#include <inttypes.h>
#include <stdlib.h>

static int print_json(const vrl_device *device, const trace *input, const heap_outcome *outcome)
{
    json_t *report = json_pack(
        "{s:s, s:I, s:I, s:I, s:I, s:I, s:f, s:I}", "device", vrl_device_uuid(device),
        "allocations", (json_int_t)(input->events.count / 2), "streams",
        (json_int_t)input->stream_count, "peak_live_bytes",
        (json_int_t)outcome->cold.peak_live_bytes, "peak_held_bytes",
        (json_int_t)outcome->cold.peak_held_bytes, "segment_maps",
        (json_int_t)outcome->cold.segment_maps, "warm_ns_per_pair", outcome->warm_ns_per_pair,
        "warm_segment_maps", (json_int_t)outcome->warm_segment_maps);
    if (!report) {
        say("out of host memory");
        return EXIT_FAILURE;
    }
    int code = json_print_and_finish(report);
    json_decref(report);
    return code;
}

static int print_table(const vrl_device *device, const trace *input, const heap_outcome *outcome)
{
    const vrl_heap_stats *cold = &outcome->cold;
    printf("device        %s\n", vrl_device_uuid(device));
    printf("allocations   %zu\n", input->events.count / 2);
    printf("peak live     %s\n", SIZE_TEXT(cold->peak_live_bytes));
    printf("peak held     %s", SIZE_TEXT(cold->peak_held_bytes));
    if (cold->peak_live_bytes)
        printf(" (%.3f x live)", (double)cold->peak_held_bytes / (double)cold->peak_live_bytes);
    printf("\nsegment maps  %" PRIu64 ", and %" PRIu64 " once warm\n", cold->segment_maps,
           outcome->warm_segment_maps);
    printf("warm pair     %.1f ns\n", outcome->warm_ns_per_pair);
    return print_and_finish("");
}

static int replay_on(vrl_device *device, const replay_arguments *chosen, const trace *input)
{
    static heap_outcome outcome;
    if (heap_run(device, input, &outcome) != VRL_OK) {
        say("%.400s: %s", chosen->name, vrl_error_message());
        return EXIT_FAILURE;
    }
    if (!replay_draw(chosen, chart_write_heap, &(heap_chart){&outcome, input->lines.count}))
        return EXIT_FAILURE;
    return (chosen->as_json ? print_json : print_table)(device, input, &outcome);
}

static vrl_status read_trace(FILE *file, void *out)
{
    return trace_read(file, out);
}

int replay_heap(const replay_arguments *chosen)
{
    vrl_device *device;
    if (vrl_device_open(chosen->selector, &device) != VRL_OK)
        return say_error(EXIT_FAILURE);
    trace input = {0};
    int code =
        replay_load(chosen, read_trace, &input) ? replay_on(device, chosen, &input) : EXIT_FAILURE;
    trace_free(&input);
    vrl_device_close(device);
    return code;
}
