/* Branch stacks and SPE records for people. */
#include "client/kperfctl/formats/text.h"
#include "client/kperfctl/output/grid.h"
#include "client/kperfctl/output/text.h"

#include <inttypes.h>

#define DEFAULT_ROWS 10

static void add_code(struct grid *grid, const struct profile *profile, uint32_t id) {
    const struct frame *frame = profile_frame(profile, id);
    const char *name = profile_string(profile, frame->name);

    if (frame->file)
        grid_printf(grid, "%s (%s:%u)", name, path_leaf(profile_string(profile, frame->file)),
                    frame->line);
    else if (frame->offset && !strstr(name, "+0x"))
        grid_printf(grid, "%s (0x%" PRIx64 ")", name, frame->offset);
    else
        grid_text(grid, name);
}

static void print_table(struct report *report, const char *heading, struct grid *grid) {
    if (grid->cells.count == grid->column_count)
        return;
    buffer_byte(&report->out->buffer, '\n');
    text_heading(report->out, heading);
    grid_print(grid, report->out);
}

static void print_branches(struct report *report, const char *heading, bool by_mispredictions) {
    CLEANUP(grid_deinit) struct grid grid = {0};
    struct hardware_stats *hardware = &report->hardware;

    hardware_sort_branches(hardware, by_mispredictions);
    grid_column(&grid, "Share", GRID_RIGHT);
    grid_column(&grid, "Taken", GRID_RIGHT);
    grid_column(&grid, "Mispredicted", GRID_RIGHT);
    grid_column(&grid, "Cycles", GRID_RIGHT);
    grid_column(&grid, "From", GRID_SHRINKS);
    grid_column(&grid, "To", GRID_SHRINKS);
    for (size_t i = 0; i < MIN(report->limit ?: DEFAULT_ROWS, hardware->branches.count); i++) {
        const struct branch_stats *branch = &hardware->branches.items[i];

        if (by_mispredictions && !branch->mispredicted)
            break;
        grid_text(&grid, figure_percent(branch->count, hardware->branch_count).text);
        grid_text(&grid, figure_count(branch->count).text);
        grid_text(&grid, figure_count(branch->mispredicted).text);
        grid_text(&grid, branch->timed ? figure_count(branch->cycles / branch->timed).text : NULL);
        add_code(&grid, &report->profile, branch->from);
        add_code(&grid, &report->profile, branch->to);
    }
    print_table(report, heading, &grid);
}

static void print_spe_stats(struct report *report, const char *heading, struct spe_stats_list *list,
                            bool by_misses) {
    static const char *const titles[] = {"Latency", "Records", "Mean", "L1D", "LLC", "TLB"};
    CLEANUP(grid_deinit) struct grid grid = {0};
    bool lines = list == &report->hardware.lines;

    spe_stats_sort(list, by_misses);
    for (size_t i = 0; i < COUNT_OF(titles); i++)
        grid_column(&grid, titles[i], GRID_RIGHT);
    if (lines) {
        grid_column(&grid, "PID", GRID_RIGHT);
        grid_column(&grid, "Cache line", GRID_RIGHT);
    }
    grid_column(&grid, lines ? "Slowest access" : "Code", GRID_SHRINKS);
    for (size_t i = 0; i < MIN(report->limit ?: DEFAULT_ROWS, list->rows.count); i++) {
        const struct spe_stats *row = &list->rows.items[i];

        if (by_misses && !spe_stats_misses(row))
            break;
        grid_text(&grid, figure_percent(row->latency, report->hardware.latency).text);
        grid_text(&grid, figure_count(row->count).text);
        grid_text(&grid, figure_count(row->latency / row->count).text);
        grid_text(&grid, figure_count(row->l1d_misses).text);
        grid_text(&grid, figure_count(row->llc_misses).text);
        grid_text(&grid, figure_count(row->tlb_misses).text);
        if (lines) {
            grid_printf(&grid, "%d", row->pid);
            grid_printf(&grid, "0x%" PRIx64, row->address);
        }
        add_code(&grid, &report->profile, row->frame);
    }
    print_table(report, heading, &grid);
}

void text_hardware(struct report *report) {
    struct hardware_stats *hardware = &report->hardware;

    print_branches(report, "Hottest branches", false);
    print_branches(report, "Most mispredicted branches", true);
    print_spe_stats(report, "Code by latency (mean in cycles, then misses)", &hardware->code,
                    false);
    print_spe_stats(report, "Code by misses", &hardware->code, true);
    print_spe_stats(report, "Cache lines by latency", &hardware->lines, false);
    print_spe_stats(report, "Cache lines by misses", &hardware->lines, true);
}
