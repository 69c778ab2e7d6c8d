/* The stacks that waited longest in all: how often, the longest wait, and a histogram. */
#include "client/kperfctl/formats/calls.h"
#include "client/kperfctl/formats/text.h"
#include "client/kperfctl/output/text.h"

#define DEFAULT_STACKS 5
#define USER_FRAMES_SHOWN 6

/* The kernel's frames are left to the ranking, unless there is nothing else. */
static void describe_stack(struct buffer *line, const struct profile *profile, uint32_t leaf) {
    uint32_t node = leaf;

    while (node &&
           profile_frame(profile, profile_node(profile, node)->frame)->kind == KPERF_FRAME_KERNEL)
        node = profile_node(profile, node)->caller;
    node = node ?: leaf;
    for (size_t shown = 0; node && shown < USER_FRAMES_SHOWN; shown++) {
        buffer_text(line, shown ? " < " : "");
        text_safe(line, profile_function_name(profile, profile_node_function(profile, node)));
        node = profile_node(profile, node)->caller;
    }
    buffer_text(line, node ? " < ..." : "");
}

static void print_stack(struct report *report, const struct wait_row *row) {
    CLEANUP(buffer_deinit) struct buffer line = {0};
    const struct histogram *durations = &row->durations;

    buffer_printf(&report->out->buffer, "\n%s %s in %s wait%s, the longest %s\n",
                  row->activity == ACTIVITY_BLOCKED ? "Blocked" : "Preempted",
                  figure_duration(durations->total_ns).text, figure_count(durations->count).text,
                  plural(durations->count), figure_duration(durations->max_ns).text);
    describe_stack(&line, &report->profile, row->node);
    text_pad(&report->out->buffer, 2);
    text_wrap(report->out, 2, buffer_cstring(&line) ?: "");
    if (durations->count > 1)
        text_histogram(report->out, durations);
}

void text_waits(struct report *report) {
    size_t count = report->waits.rows.count, shown = MIN(report->limit ?: DEFAULT_STACKS, count);

    if (!count)
        return;
    buffer_byte(&report->out->buffer, '\n');
    text_heading(report->out, "Waits, by stack");
    text_wrap(
        report->out, 0,
        "Preempted time is all spent waiting for a CPU. A blocked wait lasts until the thread "
        "runs again, so it includes any wait for a CPU after the wake-up.");
    for (size_t i = 0; i < shown; i++)
        print_stack(report, &report->waits.rows.items[i]);
    if (shown == count)
        return;
    output_style(report->out, STYLE_DIM);
    buffer_printf(&report->out->buffer, "\nand %s more; --limit 0 shows them all\n",
                  figure_count(count - shown).text);
    output_style(report->out, STYLE_PLAIN);
}
