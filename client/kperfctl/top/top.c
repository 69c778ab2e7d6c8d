/* The hottest functions, live. */
#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/formats/text.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/top/screen.h"
#include "client/kperfctl/top/window.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/clock.h"

#define REFRESH_NS NS_PER_S
#define BURST 4096
#define CALLER_DEPTH 64
#define CALLER_LEAST_PERCENT 0.5

static const struct top_order {
    const char *name;
    struct sort_order sort;
} orders[] = {
    {"self", {KEY_FUNCTION, false}}, {"total", {KEY_FUNCTION, true}},
    {"module", {KEY_MODULE, false}}, {"thread", {KEY_THREAD, false}},
    {"CPU", {KEY_CPU, false}},
};

struct top {
    struct run *run;
    struct screen screen;
    struct window window;
    size_t order;
    uint32_t series;
    size_t row, caller_row;
    bool paused, ended, quit;
    bool in_callers;         /* of `function` in `module` */
    char *function, *module; /* of the selected row; by name, as window_advance changes ids */
    uint64_t last_ns;        /* of sampling into the window */
};

static void top_deinit(struct top *top) {
    screen_deinit(&top->screen);
    window_deinit(&top->window);
    free(top->function);
    free(top->module);
}

static void top_select(struct top *top, uint32_t function) {
    const struct profile *profile = window_profile(&top->window);

    free(top->function);
    free(top->module);
    top->function = function ? strdup(profile_function_name(profile, function)) : NULL;
    top->module = function
                      ? strdup(profile_string(profile, profile_function(profile, function)->module))
                      : NULL;
}

static uint32_t top_selected_function(const struct top *top) {
    const struct profile *profile = window_profile(&top->window);

    for (uint32_t id = 1; top->function && top->module && id <= profile->functions.entries.count;
         id++)
        if (strcmp(profile_function_name(profile, id), top->function) == 0 &&
            strcmp(profile_string(profile, profile_function(profile, id)->module), top->module) ==
                0)
            return id;
    return 0;
}

static int write_ranking(struct top *top, struct output *body) {
    CLEANUP(array_cleanup) rank_list ranking = {0};
    const struct profile *profile = window_profile(&top->window);
    struct sort_order sort = orders[top->order].sort;

    if (ranking_build(&ranking, profile, top->series, sort) < 0)
        return -ENOMEM;
    top->row = MIN(top->row, MAX(ranking.count, 1) - 1);
    top_select(top, ranking.count ? ranking.items[top->row].code.function : 0);
    text_ranking(body, profile, top->series, &ranking, sort.keys, top->row + screen_height());
    if (!ranking.count)
        buffer_text(&body->buffer, "No samples yet.\n");
    return 0;
}

static int write_callers(struct top *top, struct output *body) {
    size_t lines = 0;

    buffer_text(&body->buffer, " Total  Callers\n");
    if (text_callers(body, window_profile(&top->window), top->series, top_selected_function(top),
                     CALLER_LEAST_PERCENT, CALLER_DEPTH) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < body->buffer.size; i++)
        lines += body->buffer.data[i] == '\n';
    top->caller_row = MIN(top->caller_row, MAX(lines, 2) - 2);
    return 0;
}

static void write_heading(struct top *top, struct output *heading) {
    CLEANUP(buffer_deinit) struct buffer line = {0};
    const struct kperf_session_info *info = kperf_session_info(top->run->session);
    const struct profile_series *series = &window_profile(&top->window)->series.items[top->series];
    const char *end = info->state == KPERF_STATE_FINISHED ? "[target exited] " : "[stopped] ";

    buffer_printf(&line, "%s%s: %s sample%s of %s in %s, by %s",
                  top->ended    ? end
                  : top->paused ? "[paused] "
                                : "",
                  info->target, figure_count(series->total.samples).text,
                  plural(series->total.samples), series->name,
                  figure_duration(top->last_ns - top->window.since_ns[top->window.older]).text,
                  orders[top->order].name);
    text_safe(&heading->buffer, buffer_cstring(&line) ?: "");
    buffer_byte(&heading->buffer, '\n');
    warnings_gather(&top->run->report.warnings, info, NULL);
    ARRAY_FOREACH (warning, &top->run->report.warnings.list)
        text_notice(heading, STYLE_YELLOW, "Warning", warning->message);
}

/* The next series with samples, from `first` on; or 0. */
static uint32_t top_next_series(const struct top *top, uint32_t first) {
    const struct profile *profile = window_profile(&top->window);
    uint32_t count = (uint32_t)profile->series.count;

    for (uint32_t i = 0; i < count; i++)
        if (profile->series.items[(first + i) % count].total.samples)
            return (first + i) % count;
    return 0;
}

static int top_draw(struct top *top) {
    CLEANUP(output_deinit) struct output heading = OUTPUT_IN_MEMORY, body = OUTPUT_IN_MEMORY;

    heading.width = body.width = screen_width();
    top->series = top_next_series(top, top->series);
    write_heading(top, &heading);

    int r = (top->in_callers ? write_callers : write_ranking)(top, &body);
    struct screen_page page = {
        .heading = buffer_cstring(&heading.buffer),
        .body = buffer_cstring(&body.buffer),
        .keys = top->in_callers ? " q quit  Esc back  p pause  r reset"
                : profile_series_in_use(window_profile(&top->window)) > 1
                    ? " q quit  Enter callers  s sort  p pause  r reset  e event"
                    : " q quit  Enter callers  s sort  p pause  r reset",
        .selected = top->in_callers ? top->caller_row : top->row,
    };

    if (r < 0 || !page.heading || !page.body)
        return -ENOMEM;
    screen_draw(&top->screen, &page);
    return 0;
}

static int top_reset(struct top *top) {
    top->last_ns = clock_now_ns();
    return window_reset(&top->window, kperf_session_info(top->run->session), KEY_THREAD | KEY_CPU,
                        top->last_ns);
}

static int top_press(struct top *top, int key) {
    size_t *row = top->in_callers ? &top->caller_row : &top->row;
    size_t step = key == SCREEN_UP || key == SCREEN_DOWN ? 1 : screen_height() / 2;

    switch (key) {
    case SCREEN_UP:
    case SCREEN_PAGE_UP:
        *row -= MIN(*row, step);
        return 0;
    case SCREEN_DOWN:
    case SCREEN_PAGE_DOWN:
        *row += step;
        return 0;
    case SCREEN_ENTER:
    case SCREEN_BACK:
        top->in_callers = key == SCREEN_ENTER && !top->in_callers && top->function;
        top->caller_row = 0;
        return 0;
    case 's':
        top->order = (top->order + 1) % COUNT_OF(orders);
        top->in_callers = false;
        top->row = 0;
        return 0;
    case 'e':
        top->series = top_next_series(top, top->series + 1);
        return 0;
    case 'p':
    case ' ':
        /* What ran during a pause was not kept, so the window starts afresh after it. */
        top->paused = !top->paused;
        return top->paused || top->ended ? 0 : top_reset(top);
    case 'r':
        return top->ended ? 0 : top_reset(top);
    default:
        top->quit |= key == 'q';
        return 0;
    }
}

/* 1 if there are more samples at hand. */
static int top_read(struct top *top) {
    for (size_t i = 0; i < BURST && !top->ended; i++) {
        const struct kperf_sample *sample;
        int r = kperf_reader_next(top->run->reader, 0, &sample);

        if (r < 0)
            return r == -EAGAIN ? 0 : run_check(top->run, r);
        top->ended = r == 0;
        if (r > 0 && !top->paused && (r = window_add(&top->window, sample)) < 0)
            return r;
    }
    return !top->ended;
}

static int top_refresh(struct top *top) {
    struct run *run = top->run;
    int r = run_check(run, kperf_session_refresh(run->session));

    if (r < 0)
        return r;
    if (!top->paused) {
        top->last_ns = clock_now_ns();
        r = top->ended
                ? 0
                : window_advance(&top->window, kperf_session_info(run->session), top->last_ns);
    }
    return r < 0 ? r : top_draw(top);
}

/* stdin is a terminal, so it ends only with POLLHUP, on which the loop must not spin. */
static int top_take_keys(struct top *top) {
    for (int key; (key = screen_key()) != SCREEN_NO_KEY;)
        if (top_press(top, key) < 0 || top_draw(top) < 0)
            return -ENOMEM;
    top->quit |= !isatty(STDIN_FILENO);
    return 0;
}

static int top_loop(struct top *top) {
    uint64_t next_ns = clock_now_ns() + REFRESH_NS / 4;
    int r = top_draw(top);

    if (r < 0)
        return r;
    while (!top->quit && !signals_stop_request()) {
        int more = top_read(top);

        if (more < 0)
            return more;
        if (next_ns != NO_DEADLINE && (top->ended || clock_now_ns() >= next_ns)) {
            r = top_refresh(top);
            if (r < 0)
                return r;
            next_ns = top->ended ? NO_DEADLINE : clock_now_ns() + REFRESH_NS;
        }
        r = top_take_keys(top);
        if (r < 0)
            return r;
        if (!more && !top->quit)
            signals_wait(STDIN_FILENO, top->ended ? -1 : kperf_reader_fd(top->run->reader),
                         next_ns);
    }
    return 0;
}

int verb_top(struct run *run) {
    CLEANUP(top_deinit) struct top top = {.run = run};
    struct kperf_config *config = run->options.config;

    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "In a script or a pipe, use 'kperfctl record --duration 5s'.",
                         "top needs a terminal.");
    if ((!run->options.has_target && kperf_config_number(config, KPERF_OPT_ALL_CPUS, 1) < 0) ||
        (!run->options.has_call_graph &&
         kperf_config_number(config, KPERF_OPT_CALL_GRAPH, KPERF_CALL_GRAPH_AUTO) < 0))
        return -ENOMEM;

    int r = signals_catch();

    if (r < 0)
        return r;
    r = run_open_session(run, KPERF_KIND_SAMPLING);
    if (r < 0)
        return r;
    r = kperf_reader_new(run->session, KPERF_READ_FOLLOW | KPERF_READ_CONSUME, &run->reader);
    if (r < 0)
        return run_check(run, r);
    r = top_reset(&top);
    if (r < 0)
        return r;
    r = screen_init(&top.screen, &run->error);
    return r < 0 ? r : top_loop(&top);
}
